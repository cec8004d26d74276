#include "engine/network/gateway/watch.h"

struct Watch {
    GSource source;
    WatchFunc function;
    void *data;
    void *tag;
    int fd;
    GIOCondition events;
};

static gboolean on_ready(GSource *source, GSourceFunc callback, void *data)
{
    Watch *watch = (Watch *)source;
    if (g_source_get_ready_time(source) <= g_source_get_time(source))
        g_source_set_ready_time(source, -1);
    watch->function(watch->tag ? g_source_query_unix_fd(source, watch->tag) : 0, watch->data);
    return G_SOURCE_CONTINUE;
}

Watch *watch_new(GMainContext *context, WatchFunc function, void *data)
{
    static GSourceFuncs functions = {.dispatch = on_ready};
    Watch *watch = (Watch *)g_source_new(&functions, sizeof *watch);
    watch->function = function;
    watch->data = data;
    /* Otherwise GLib takes the descriptor out of its list for each dispatch, and wakes itself. */
    g_source_set_can_recurse(&watch->source, TRUE);
    g_source_attach(&watch->source, context);
    return watch;
}

void watch_free(Watch *watch)
{
    g_source_destroy(&watch->source);
    g_source_unref(&watch->source);
}

void watch_set_fd(Watch *watch, int fd, GIOCondition events)
{
    if (fd == watch->fd && events == watch->events)
        return;
    if (watch->tag)
        g_source_remove_unix_fd(&watch->source, watch->tag);
    watch->tag = events ? g_source_add_unix_fd(&watch->source, fd, events) : NULL;
    watch->fd = fd;
    watch->events = events;
}

void watch_set_timer(Watch *watch, int delay_ms)
{
    int64_t when = g_get_monotonic_time() + delay_ms * G_TIME_SPAN_MILLISECOND;
    g_source_set_ready_time(&watch->source, delay_ms < 0 ? -1 : when);
}

bool watch_has_timer(Watch *watch)
{
    return g_source_get_ready_time(&watch->source) >= 0;
}
