#include "engine/network/forward/tunnel.h"

#include <sys/socket.h>

#include "engine/host/io/byte-queue.h"
#include "cow-store/base/scope.h"
#include "engine/host/io/tcp-socket.h"
#include "engine/link/sleep.h"

struct Tunnel {
    GSource source;
    GQueue *tunnels;
    GList in_tunnels;
    int fd;
    void *watch;
    GIOCondition events;
    Link *link;
    uint32_t guest_port;
    LinkStream *stream; /* NULL while a new one waits */
    bool waiting;       /* for the guest to be woken */
    ByteQueue to_host;  /* the stream is paused while there is any */
    bool host_closed;
    bool guest_closed;
    bool ended;
};

static void tunnel_free(Tunnel *tunnel)
{
    g_queue_unlink(tunnel->tunnels, &tunnel->in_tunnels);
    g_source_destroy(&tunnel->source);
    g_clear_pointer(&tunnel->stream, link_stream_free);
    fd_clear(&tunnel->fd);
    byte_queue_clear(&tunnel->to_host);
    g_source_unref(&tunnel->source);
}

void tunnel_reset(Tunnel *tunnel)
{
    int fd = g_steal_fd(&tunnel->fd);
    tunnel_free(tunnel);
    tcp_socket_reset(fd);
}

/* With nothing to wait for, the socket is not polled at all, since a hang-up cannot be masked. */
static void tunnel_watch(Tunnel *tunnel, GIOCondition events)
{
    if (events == tunnel->events)
        return;
    if (tunnel->watch)
        g_source_remove_unix_fd(&tunnel->source, tunnel->watch);
    tunnel->watch = events ? g_source_add_unix_fd(&tunnel->source, tunnel->fd, events) : NULL;
    tunnel->events = events;
}

static bool host_write(Tunnel *tunnel)
{
    ByteQueue *queue = &tunnel->to_host;
    if (queue->size > 0) {
        ssize_t sent = send(tunnel->fd, byte_queue_front(queue), queue->size, MSG_NOSIGNAL);
        if (sent < 0)
            return errno == EAGAIN;
        byte_queue_drop(queue, sent);
    }
    if (queue->size == 0 && tunnel->guest_closed)
        shutdown(tunnel->fd, SHUT_WR);
    return true;
}

static bool host_read(Tunnel *tunnel)
{
    uint8_t bytes[LINK_CHUNK_BYTES];
    ssize_t size = recv(tunnel->fd, bytes, sizeof bytes, 0);
    if (size < 0)
        return errno == EAGAIN;

    if (size == 0) {
        tunnel->host_closed = true;
        link_stream_close(tunnel->stream);
    } else {
        Agent__Data data = AGENT__DATA__INIT;
        data.data = (ProtobufCBinaryData){.len = size, .data = bytes};
        link_stream_send(tunnel->stream, &data.base);
    }
    return true;
}

/* Writes what it can and decides what to wait for, or frees the tunnel. */
static void tunnel_advance(void *data)
{
    Tunnel *tunnel = data;
    if (!host_write(tunnel)) {
        tunnel_reset(tunnel);
        return;
    }
    bool writing = tunnel->to_host.size > 0;
    if (tunnel->ended && !writing) {
        tunnel_free(tunnel);
        return;
    }
    bool reading = !tunnel->host_closed && !tunnel->ended && !tunnel->waiting &&
                   link_stream_is_writable(tunnel->stream);
    link_stream_set_paused(tunnel->stream, writing);
    tunnel_watch(tunnel, (reading ? G_IO_IN : 0) | (writing ? G_IO_OUT : 0));
}

static void on_guest_data(const ProtobufCMessage *message, void *data)
{
    Tunnel *tunnel = data;
    const ProtobufCBinaryData *bytes = &((const Agent__Data *)message)->data;
    byte_queue_append(&tunnel->to_host, bytes->data, bytes->len);
    tunnel_advance(tunnel);
}

static void on_guest_closed(void *data)
{
    Tunnel *tunnel = data;
    tunnel->guest_closed = true;
    tunnel_advance(tunnel);
}

static void on_ended(const GError *error, void *data)
{
    Tunnel *tunnel = data;
    tunnel->ended = true;
    if (error)
        tunnel_reset(tunnel);
    else
        tunnel_advance(tunnel);
}

static void tunnel_connect(Tunnel *tunnel)
{
    static const LinkStreamHandlers handlers = {
        .message = on_guest_data,
        .closed = on_guest_closed,
        .writable = tunnel_advance,
        .ended = on_ended,
    };
    Agent__Connect connect = AGENT__CONNECT__INIT;
    connect.port = tunnel->guest_port;
    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_CONNECT;
    request.connect = &connect;
    if (link_has_spare_room(tunnel->link))
        tunnel->stream =
            link_open(tunnel->link, &request, &agent__data__descriptor, &handlers, tunnel, NULL);
    if (!tunnel->stream) {
        tunnel_reset(tunnel);
        return;
    }
    link_stream_allow_idling(tunnel->stream);
    tunnel_advance(tunnel);
}

/* The socket is ready, or the wait is over. What the host sends stays in the socket until a guest
 * that slept is ready, so that it is served with the right time. */
static gboolean on_ready(GSource *source, GSourceFunc callback, void *data)
{
    Tunnel *tunnel = (Tunnel *)source;
    if (g_source_get_ready_time(source) == 0) {
        g_source_set_ready_time(source, -1);
        tunnel->waiting = false;
    } else if (!tunnel->waiting) {
        tunnel->waiting = !link_admit_traffic(tunnel->link, source);
    }

    if (!tunnel->stream)
        tunnel_connect(tunnel);
    else if (!tunnel->waiting && (tunnel->events & G_IO_IN) && !host_read(tunnel))
        tunnel_reset(tunnel);
    else
        tunnel_advance(tunnel);
    return G_SOURCE_CONTINUE;
}

void tunnel_open(GQueue *tunnels, int fd, GMainContext *context, Link *link, uint32_t guest_port)
{
    static GSourceFuncs functions = {.dispatch = on_ready};
    Tunnel *tunnel = (Tunnel *)g_source_new(&functions, sizeof *tunnel);
    tunnel->fd = fd;
    tunnel->link = link;
    tunnel->guest_port = guest_port;
    tunnel->tunnels = tunnels;
    tunnel->in_tunnels.data = tunnel;
    g_queue_push_tail_link(tunnels, &tunnel->in_tunnels);
    g_source_attach(&tunnel->source, context);

    tunnel->waiting = !link_admit_connection(link, &tunnel->source);
    if (!tunnel->waiting)
        tunnel_connect(tunnel);
}
