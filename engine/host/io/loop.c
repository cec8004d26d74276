#include "engine/host/io/loop.h"

#include "cow-store/base/scope.h"

/* GLib's own lock orders the two threads, but ThreadSanitizer cannot see it. */
static pthread_mutex_t handover = PTHREAD_MUTEX_INITIALIZER;

typedef struct {
    GSource source;
    LoopFunc function;
    void *data;
} Post;

static gboolean post_dispatch(GSource *source, GSourceFunc callback, void *data)
{
    Post *post = (Post *)source;
    pthread_mutex_lock(&handover);
    pthread_mutex_unlock(&handover);
    post->function(post->data);
    return G_SOURCE_REMOVE;
}

void loop_post(GMainContext *context, LoopFunc function, void *data)
{
    static GSourceFuncs functions = {.dispatch = post_dispatch};
    LOCK_SCOPE(&handover);
    Post *post = (Post *)g_source_new(&functions, sizeof *post);
    post->function = function;
    post->data = data;
    g_source_set_ready_time(&post->source, 0);
    g_source_attach(&post->source, context);
    g_source_unref(&post->source);
}
