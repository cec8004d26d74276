#include "engine/turn.h"

#include "cow-store/base/scope.h"
#include "engine/host/deadline.h"

enum {
    CANCEL_CHECK_MS = 50
};

struct Turns {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    GPtrArray *queue; /* Turns in order of arrival; the first for each key has it */
};

struct Turn {
    Turns *turns;
    char *key;
    Task *task;
};

Turns *turns_new(void)
{
    Turns *turns = g_new(Turns, 1);
    *turns = (Turns){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, g_ptr_array_new()};
    return turns;
}

void turns_free(Turns *turns)
{
    g_ptr_array_unref(turns->queue);
    g_free(turns);
}

static Turn *first_at(Turns *turns, const char *key)
{
    for (size_t i = 0; i < turns->queue->len; i++) {
        Turn *turn = turns->queue->pdata[i];
        if (g_str_equal(turn->key, key))
            return turn;
    }
    return NULL;
}

Turn *turn_take(Turns *turns, const char *key, Task *task, GError **error)
{
    g_autoptr(Turn) turn = g_new(Turn, 1);
    *turn = (Turn){turns, g_strdup(key), task};

    LOCK_SCOPE(&turns->lock);
    g_ptr_array_add(turns->queue, turn);
    while (task_check(task, error)) {
        if (first_at(turns, key) == turn)
            return g_steal_pointer(&turn);
        struct timespec deadline = deadline_after(CANCEL_CHECK_MS);
        deadline_wait(&deadline, &turns->changed, &turns->lock);
    }
    return NULL;
}

void turn_end(Turn *turn)
{
    LOCK_SCOPE(&turn->turns->lock);
    g_ptr_array_remove(turn->turns->queue, turn);
    pthread_cond_broadcast(&turn->turns->changed);
    g_free(turn->key);
    g_free(turn);
}

static void interrupt(Turn *turn)
{
    if (turn && turn->task)
        task_cancel(turn->task);
}

void turns_interrupt(Turns *turns, const char *key)
{
    LOCK_SCOPE(&turns->lock);
    interrupt(first_at(turns, key));
}

void turn_set_task(Turn *turn, Task *task)
{
    LOCK_SCOPE(&turn->turns->lock);
    turn->task = task;
}

void turns_drain(Turns *turns, unsigned grace_ms)
{
    struct timespec deadline = deadline_after(grace_ms);
    LOCK_SCOPE(&turns->lock);
    while (turns->queue->len > 0) {
        if (deadline_wait(&deadline, &turns->changed, &turns->lock))
            continue;
        for (size_t i = 0; i < turns->queue->len; i++)
            interrupt(turns->queue->pdata[i]);
        deadline = deadline_after(CANCEL_CHECK_MS);
    }
}
