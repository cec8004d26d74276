#include "grpc-api/transport/carrier.h"

#include <sys/socket.h>

#include "engine/host/io/byte-queue.h"
#include "cow-store/base/scope.h"
#include "grpc-api/transport/intake.h"

enum {
    /* How much one system call moves. */
    BATCH_SIZE = 128 * 1024,
    /* Frames that the peer has provoked and does not read. No honest one comes near. */
    BACKLOG_LIMIT = 16 * 1024,
    LINGER_US = 100 * 1000,
};

struct Carrier {
    GSource source;
    int fd; /* -1 once closed */
    void *watch;
    GIOCondition events;
    nghttp2_session *session;
    Intake intake; /* of a server */
    ByteQueue output;
    bool woken;
    bool lingering;
    const CarrierHandlers *handlers;
    void *data;
};

static bool carrier_read(Carrier *carrier)
{
    uint8_t bytes[BATCH_SIZE];
    ssize_t size = recv(carrier->fd, bytes, sizeof bytes, MSG_DONTWAIT);
    if (size <= 0)
        return size < 0 && (errno == EAGAIN || errno == EINTR);
    nghttp2_session *session = carrier->session;
    bool taken = nghttp2_session_check_server_session(session)
                     ? intake_feed(&carrier->intake, session, bytes, size)
                     : nghttp2_session_mem_recv(session, bytes, size) >= 0;
    return taken && nghttp2_session_get_outbound_queue_size(session) < BACKLOG_LIMIT;
}

static bool carrier_gather(Carrier *carrier)
{
    while (carrier->output.size < BATCH_SIZE) {
        const uint8_t *frame;
        ssize_t size = nghttp2_session_mem_send(carrier->session, &frame);
        if (size <= 0)
            return size == 0;
        byte_queue_append(&carrier->output, frame, size);
    }
    return true;
}

static bool carrier_write(Carrier *carrier)
{
    while (carrier_gather(carrier)) {
        if (carrier->output.size == 0)
            return true;
        ssize_t sent = send(carrier->fd, byte_queue_front(&carrier->output), carrier->output.size,
                            MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent < 0 && (errno == EAGAIN || errno == EINTR))
            return true;
        /* A peer that has hung up may have answered first, so the end is left to reading. */
        byte_queue_drop(&carrier->output, sent < 0 ? carrier->output.size : (size_t)sent);
    }
    return false;
}

/* Once the session is over the socket stays open a moment, or until the peer closes it: a peer
 * whose write fails may never read the last answers. */
static bool carrier_await(Carrier *carrier)
{
    if (carrier->lingering)
        return g_source_get_time(&carrier->source) < g_source_get_ready_time(&carrier->source);

    GIOCondition events = carrier->output.size > 0 ? G_IO_IN | G_IO_OUT : G_IO_IN;
    if (events != carrier->events)
        g_source_modify_unix_fd(&carrier->source, carrier->watch, events);
    carrier->events = events;

    if (carrier->output.size == 0 && !nghttp2_session_want_read(carrier->session) &&
        !nghttp2_session_want_write(carrier->session)) {
        carrier->lingering = true;
        shutdown(carrier->fd, SHUT_WR);
        g_source_set_ready_time(&carrier->source, g_get_monotonic_time() + LINGER_US);
    }
    return true;
}

static void carrier_close(Carrier *carrier)
{
    g_source_remove_unix_fd(&carrier->source, carrier->watch);
    g_source_set_ready_time(&carrier->source, -1);
    fd_clear(&carrier->fd);
    carrier_wake(carrier);
    carrier->handlers->closed(carrier->data);
}

static gboolean carrier_dispatch(GSource *source, GSourceFunc callback, void *data)
{
    Carrier *carrier = (Carrier *)source;
    if (carrier->fd >= 0 && (g_source_query_unix_fd(source, carrier->watch) & ~G_IO_OUT) &&
        !carrier_read(carrier))
        carrier_close(carrier);

    carrier->woken = false;
    carrier->handlers->work(carrier->data);

    if (carrier->fd >= 0 && !(carrier_write(carrier) && carrier_await(carrier)))
        carrier_close(carrier);
    return G_SOURCE_CONTINUE;
}

static gboolean carrier_prepare(GSource *source, int *timeout_ms)
{
    *timeout_ms = -1;
    return ((Carrier *)source)->woken;
}

Carrier *carrier_new(int fd, nghttp2_session *session, GMainContext *context,
                     const CarrierHandlers *handlers, void *data)
{
    static GSourceFuncs functions = {.prepare = carrier_prepare, .dispatch = carrier_dispatch};
    Carrier *carrier = (Carrier *)g_source_new(&functions, sizeof *carrier);
    carrier->fd = fd;
    carrier->events = G_IO_IN;
    carrier->watch = g_source_add_unix_fd(&carrier->source, fd, carrier->events);
    carrier->session = session;
    carrier->intake = INTAKE_INIT;
    carrier->woken = true;
    carrier->handlers = handlers;
    carrier->data = data;
    g_source_attach(&carrier->source, context);
    return carrier;
}

void carrier_free(Carrier *carrier)
{
    g_source_destroy(&carrier->source);
    fd_clear(&carrier->fd);
    byte_queue_clear(&carrier->output);
    g_source_unref(&carrier->source);
}

void carrier_wake(Carrier *carrier)
{
    carrier->woken = true;
}
