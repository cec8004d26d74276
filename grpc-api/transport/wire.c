#include "grpc-api/transport/wire.h"

#include <sys/socket.h>

#include "cow-store/base/byte-queue.h"
#include "cow-store/base/scope.h"

enum {
    /* How much one system call moves. */
    BATCH_SIZE = 128 * 1024,
    /* Frames that the peer has provoked and does not read. No honest one comes near. */
    BACKLOG_LIMIT = 16 * 1024,
    LINGER_US = 100 * 1000,
};

struct Wire {
    GSource source;
    int fd; /* -1 once closed */
    void *watch;
    GIOCondition events;
    nghttp2_session *session;
    ByteQueue output;
    bool woken;
    bool lingering;
    const WireHandlers *handlers;
    void *data;
};

static bool wire_read(Wire *wire)
{
    uint8_t bytes[BATCH_SIZE];
    ssize_t size = recv(wire->fd, bytes, sizeof bytes, MSG_DONTWAIT);
    if (size <= 0)
        return size < 0 && (errno == EAGAIN || errno == EINTR);
    return nghttp2_session_mem_recv(wire->session, bytes, size) >= 0 &&
           nghttp2_session_get_outbound_queue_size(wire->session) < BACKLOG_LIMIT;
}

static bool wire_gather(Wire *wire)
{
    while (wire->output.size < BATCH_SIZE) {
        const uint8_t *frame;
        ssize_t size = nghttp2_session_mem_send(wire->session, &frame);
        if (size <= 0)
            return size == 0;
        byte_queue_append(&wire->output, frame, size);
    }
    return true;
}

static bool wire_write(Wire *wire)
{
    while (wire_gather(wire)) {
        if (wire->output.size == 0)
            return true;
        ssize_t sent = send(wire->fd, byte_queue_front(&wire->output), wire->output.size,
                            MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent < 0 && (errno == EAGAIN || errno == EINTR))
            return true;
        /* A peer that has hung up may have answered first, so the end is left to reading. */
        byte_queue_drop(&wire->output, sent < 0 ? wire->output.size : (size_t)sent);
    }
    return false;
}

/* Once the session is over the socket stays open a moment, or until the peer closes it: a peer
 * whose write fails may never read the last answers. */
static bool wire_await(Wire *wire)
{
    if (wire->lingering)
        return g_source_get_time(&wire->source) < g_source_get_ready_time(&wire->source);

    GIOCondition events = wire->output.size > 0 ? G_IO_IN | G_IO_OUT : G_IO_IN;
    if (events != wire->events)
        g_source_modify_unix_fd(&wire->source, wire->watch, events);
    wire->events = events;

    if (wire->output.size == 0 && !nghttp2_session_want_read(wire->session) &&
        !nghttp2_session_want_write(wire->session)) {
        wire->lingering = true;
        shutdown(wire->fd, SHUT_WR);
        g_source_set_ready_time(&wire->source, g_get_monotonic_time() + LINGER_US);
    }
    return true;
}

static void wire_close(Wire *wire)
{
    g_source_remove_unix_fd(&wire->source, wire->watch);
    g_source_set_ready_time(&wire->source, -1);
    fd_clear(&wire->fd);
    wire_wake(wire);
    wire->handlers->closed(wire->data);
}

static gboolean wire_dispatch(GSource *source, GSourceFunc callback, void *data)
{
    Wire *wire = (Wire *)source;
    if (wire->fd >= 0 && (g_source_query_unix_fd(source, wire->watch) & ~G_IO_OUT) &&
        !wire_read(wire))
        wire_close(wire);

    wire->woken = false;
    wire->handlers->work(wire->data);

    if (wire->fd >= 0 && !(wire_write(wire) && wire_await(wire)))
        wire_close(wire);
    return G_SOURCE_CONTINUE;
}

static gboolean wire_prepare(GSource *source, int *timeout_ms)
{
    *timeout_ms = -1;
    return ((Wire *)source)->woken;
}

Wire *wire_new(int fd, nghttp2_session *session, GMainContext *context,
               const WireHandlers *handlers, void *data)
{
    static GSourceFuncs functions = {.prepare = wire_prepare, .dispatch = wire_dispatch};
    Wire *wire = (Wire *)g_source_new(&functions, sizeof *wire);
    wire->fd = fd;
    wire->events = G_IO_IN;
    wire->watch = g_source_add_unix_fd(&wire->source, fd, wire->events);
    wire->session = session;
    wire->woken = true;
    wire->handlers = handlers;
    wire->data = data;
    g_source_attach(&wire->source, context);
    return wire;
}

void wire_free(Wire *wire)
{
    g_source_destroy(&wire->source);
    fd_clear(&wire->fd);
    byte_queue_clear(&wire->output);
    g_source_unref(&wire->source);
}

void wire_wake(Wire *wire)
{
    wire->woken = true;
}
