#include "grpc-api/transport/http2-socket.h"

#include <sys/socket.h>

#include "cow-store/base/scope.h"
#include "engine/host/io/byte-queue.h"

enum {
    /* How much one system call moves. */
    BATCH_SIZE = 128 * 1024,
    /* Of queued frames, such as replies to pings, for a peer that does not read them. */
    BACKLOG_LIMIT = 16 * 1024,
    LINGER_US = 100 * 1000,

    FRAME_HEADER_SIZE = 9,
    FRAME_TYPE_OFFSET = 3,
    FRAME_STREAM_OFFSET = 5,
    FRAME_TYPE_UNASSIGNED = 0xff,
};

/* A server reads the header of each frame before nghttp2 does, to work around one client bug.
 *
 * gRPC's C++ core, and so grpcio, resets a call that ends while its headers are still queued, and
 * then never sends them. HTTP/2 forbids resetting a stream that was never opened, and nghttp2
 * answers by ending the connection with all its other calls. So the filter gives such a frame an
 * unassigned type, which a session must ignore. */
typedef struct {
    size_t payload_bytes_left; /* until the next frame header */
    size_t header_bytes;
    uint8_t header[FRAME_HEADER_SIZE];
    uint32_t newest_stream;
} ResetFilter;

struct Http2Socket {
    GSource source;
    int fd; /* -1 once closed */
    void *watch;
    GIOCondition events;
    nghttp2_session *session;
    ResetFilter filter;
    ByteQueue output;
    bool woken;
    bool lingering;
    const Http2SocketHandlers *handlers;
    void *data;
};

static uint32_t read_be32(const uint8_t *bytes)
{
    uint32_t number;
    memcpy(&number, bytes, sizeof number);
    return GUINT32_FROM_BE(number);
}

static bool filter_pass_header(ResetFilter *filter, nghttp2_session *session)
{
    uint8_t *header = filter->header;
    uint32_t stream = read_be32(header + FRAME_STREAM_OFFSET) & INT32_MAX;
    if (header[FRAME_TYPE_OFFSET] == NGHTTP2_HEADERS)
        filter->newest_stream = MAX(filter->newest_stream, stream);
    else if (header[FRAME_TYPE_OFFSET] == NGHTTP2_RST_STREAM && stream > filter->newest_stream)
        header[FRAME_TYPE_OFFSET] = FRAME_TYPE_UNASSIGNED;

    filter->payload_bytes_left = read_be32(header) >> 8;
    filter->header_bytes = 0;
    return nghttp2_session_mem_recv(session, header, FRAME_HEADER_SIZE) >= 0;
}

static bool filter_feed(ResetFilter *filter, nghttp2_session *session, const uint8_t *bytes,
                        size_t size)
{
    for (size_t taken; size > 0; bytes += taken, size -= taken) {
        if (filter->payload_bytes_left > 0) {
            taken = MIN(size, filter->payload_bytes_left);
            filter->payload_bytes_left -= taken;
            if (nghttp2_session_mem_recv(session, bytes, taken) < 0)
                return false;
        } else {
            taken = MIN(size, FRAME_HEADER_SIZE - filter->header_bytes);
            memcpy(filter->header + filter->header_bytes, bytes, taken);
            filter->header_bytes += taken;
            if (filter->header_bytes == FRAME_HEADER_SIZE && !filter_pass_header(filter, session))
                return false;
        }
    }
    return true;
}

static bool http2_socket_read(Http2Socket *socket)
{
    uint8_t bytes[BATCH_SIZE];
    ssize_t size = recv(socket->fd, bytes, sizeof bytes, MSG_DONTWAIT);
    if (size <= 0)
        return size < 0 && (errno == EAGAIN || errno == EINTR);
    nghttp2_session *session = socket->session;
    bool taken = nghttp2_session_check_server_session(session)
                     ? filter_feed(&socket->filter, session, bytes, size)
                     : nghttp2_session_mem_recv(session, bytes, size) >= 0;
    return taken && nghttp2_session_get_outbound_queue_size(session) < BACKLOG_LIMIT;
}

static bool http2_socket_fill_output(Http2Socket *socket)
{
    while (socket->output.size < BATCH_SIZE) {
        const uint8_t *frame;
        ssize_t size = nghttp2_session_mem_send(socket->session, &frame);
        if (size <= 0)
            return size == 0;
        byte_queue_append(&socket->output, frame, size);
    }
    return true;
}

static bool http2_socket_write(Http2Socket *socket)
{
    while (http2_socket_fill_output(socket)) {
        if (socket->output.size == 0)
            return true;
        ssize_t sent = send(socket->fd, byte_queue_front(&socket->output), socket->output.size,
                            MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent < 0 && (errno == EAGAIN || errno == EINTR))
            return true;
        /* A peer that has hung up may have answered first, so only a read closes the socket. */
        byte_queue_drop(&socket->output, sent < 0 ? socket->output.size : (size_t)sent);
    }
    return false;
}

/* Returns false when it is time to close.
 * Once the session is over the socket stays open a moment, or until the peer closes it: a peer
 * whose write fails may never read the last answers. */
static bool http2_socket_update_poll(Http2Socket *socket)
{
    if (socket->lingering)
        return g_source_get_time(&socket->source) < g_source_get_ready_time(&socket->source);

    GIOCondition events = socket->output.size > 0 ? G_IO_IN | G_IO_OUT : G_IO_IN;
    if (events != socket->events)
        g_source_modify_unix_fd(&socket->source, socket->watch, events);
    socket->events = events;

    if (socket->output.size == 0 && !nghttp2_session_want_read(socket->session) &&
        !nghttp2_session_want_write(socket->session)) {
        socket->lingering = true;
        shutdown(socket->fd, SHUT_WR);
        g_source_set_ready_time(&socket->source, g_get_monotonic_time() + LINGER_US);
    }
    return true;
}

static void http2_socket_close(Http2Socket *socket)
{
    g_source_remove_unix_fd(&socket->source, socket->watch);
    g_source_set_ready_time(&socket->source, -1);
    fd_clear(&socket->fd);
    http2_socket_wake(socket);
    socket->handlers->closed(socket->data);
}

static gboolean http2_socket_dispatch(GSource *source, GSourceFunc callback, void *data)
{
    Http2Socket *socket = (Http2Socket *)source;
    if (socket->fd >= 0 && (g_source_query_unix_fd(source, socket->watch) & ~G_IO_OUT) &&
        !http2_socket_read(socket))
        http2_socket_close(socket);

    socket->woken = false;
    socket->handlers->work(socket->data);

    if (socket->fd >= 0 && !(http2_socket_write(socket) && http2_socket_update_poll(socket)))
        http2_socket_close(socket);
    return G_SOURCE_CONTINUE;
}

static gboolean http2_socket_prepare(GSource *source, int *timeout_ms)
{
    *timeout_ms = -1;
    return ((Http2Socket *)source)->woken;
}

Http2Socket *http2_socket_new(int fd, nghttp2_session *session, GMainContext *context,
                              const Http2SocketHandlers *handlers, void *data)
{
    static GSourceFuncs functions = {.prepare = http2_socket_prepare,
                                     .dispatch = http2_socket_dispatch};
    Http2Socket *socket = (Http2Socket *)g_source_new(&functions, sizeof *socket);
    socket->fd = fd;
    socket->events = G_IO_IN;
    socket->watch = g_source_add_unix_fd(&socket->source, fd, socket->events);
    socket->session = session;
    socket->filter.payload_bytes_left = NGHTTP2_CLIENT_MAGIC_LEN;
    socket->woken = true;
    socket->handlers = handlers;
    socket->data = data;
    g_source_attach(&socket->source, context);
    return socket;
}

void http2_socket_free(Http2Socket *socket)
{
    g_source_destroy(&socket->source);
    fd_clear(&socket->fd);
    byte_queue_clear(&socket->output);
    g_source_unref(&socket->source);
}

void http2_socket_wake(Http2Socket *socket)
{
    socket->woken = true;
}
