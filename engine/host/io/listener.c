#include "engine/host/io/listener.h"

#include <fcntl.h>
#include <glib-unix.h>
#include <stdbool.h>
#include <sys/socket.h>

#include "cow-store/base/scope.h"

enum {
    BACKOFF_US = 100 * 1000
};

struct Listener {
    GSource source;
    int fd;
    void *watch;
    ListenerAcceptFunc accepted;
    void *data;
};

static gboolean listener_dispatch(GSource *source, GSourceFunc callback, void *data)
{
    Listener *listener = (Listener *)source;
    int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    /* Out of descriptors, the connection stays in the backlog, and polling for it would spin. */
    bool back_off = fd < 0 && errno != EAGAIN && errno != ECONNABORTED;
    if (back_off || g_source_get_ready_time(source) >= 0) {
        g_source_modify_unix_fd(source, listener->watch, back_off ? 0 : G_IO_IN);
        g_source_set_ready_time(source, back_off ? g_source_get_time(source) + BACKOFF_US : -1);
    }
    if (fd >= 0)
        listener->accepted(fd, listener->data);
    return G_SOURCE_CONTINUE;
}

Listener *listener_new(int fd, GMainContext *context, ListenerAcceptFunc accepted, void *data)
{
    static GSourceFuncs functions = {.dispatch = listener_dispatch};
    Listener *listener = (Listener *)g_source_new(&functions, sizeof *listener);
    listener->fd = fd;
    listener->watch = g_source_add_unix_fd(&listener->source, fd, G_IO_IN);
    listener->accepted = accepted;
    listener->data = data;
    g_unix_set_fd_nonblocking(fd, TRUE, NULL);
    g_source_attach(&listener->source, context);
    return listener;
}

int listener_copy_fd(const Listener *listener)
{
    return fcntl(listener->fd, F_DUPFD_CLOEXEC, 0);
}

void listener_free(Listener *listener)
{
    g_source_destroy(&listener->source);
    fd_clear(&listener->fd);
    g_source_unref(&listener->source);
}
