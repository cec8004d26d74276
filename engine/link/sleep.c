#include "engine/link/link-private.h"

enum {
    /* A guest that sleeps before it has answered leaves its client waiting, with nothing to wake
     * it. But not all that a client sends gets an answer. */
    ANSWER_GRACE_US = 60 * G_USEC_PER_SEC
};

/* The static functions need the mutex. */

static void link_ring(Link *link)
{
    if (!link->wanted && link->bell)
        link->bell(link->bell_data);
    link->wanted = true;
}

static void link_answer_bell(Link *link)
{
    link->wanted = false;
    for (size_t i = 0; i < link->waiters->len; i++)
        g_source_set_ready_time(link->waiters->pdata[i], 0);
    g_ptr_array_set_size(link->waiters, 0);
}

static int64_t link_measure_idleness(const Link *link)
{
    if (link->needs[NEED_GUEST] > 0)
        return 0;
    int64_t grace_us = link->needs[NEED_ANSWER] > 0 ? ANSWER_GRACE_US : 0;
    return MAX(g_get_monotonic_time() - link->used_us - grace_us, 0);
}

static bool link_detain(Link *link, GSource *waiter)
{
    g_ptr_array_add(link->waiters, g_source_ref(waiter));
    link_ring(link);
    return false;
}

void link_use(Link *link)
{
    link->used_us = g_get_monotonic_time();
    if (link->dozing)
        link_ring(link);
}

void link_set_wake_handler(Link *link, LinkWakeFunc bell, void *data)
{
    LOCK_SCOPE(&link->mutex);
    link->bell = bell;
    link->bell_data = data;
}

int64_t link_idle_us(Link *link)
{
    LOCK_SCOPE(&link->mutex);
    return link_measure_idleness(link);
}

void link_note_use(Link *link)
{
    LOCK_SCOPE(&link->mutex);
    link->used_us = g_get_monotonic_time();
}

void link_set_asleep(Link *link, bool asleep)
{
    LOCK_SCOPE(&link->mutex);
    link->asleep = asleep;
    if (asleep)
        return;
    link->dozing = false;
    link_answer_bell(link);
}

bool link_doze(Link *link, int64_t idle_us)
{
    LOCK_SCOPE(&link->mutex);
    if (link_measure_idleness(link) < idle_us)
        return false;
    link->asleep = link->dozing = true;
    return true;
}

bool link_wake_is_requested(Link *link)
{
    LOCK_SCOPE(&link->mutex);
    return link->wanted;
}

void link_refuse_wake(Link *link, const char *reason)
{
    link_detach(link, reason);
    LOCK_SCOPE(&link->mutex);
    link_answer_bell(link);
}

bool link_admit_connection(Link *link, GSource *waiter)
{
    LOCK_SCOPE(&link->mutex);
    return !link->asleep || link_detain(link, waiter);
}

bool link_admit_traffic(Link *link, GSource *waiter)
{
    LOCK_SCOPE(&link->mutex);
    return !link->dozing || link_detain(link, waiter);
}
