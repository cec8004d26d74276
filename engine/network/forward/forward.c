/* A forward accepts connections on the host. Each becomes a Tunnel: the accepted socket, joined to
 * a stream on the VM's link that the agent connects to the guest's port. Tunnels live on the loop
 * thread and free themselves. Each side is read only while the other can take more. */
#include "engine/network/forward/forward.h"

#include <sys/socket.h>

#include "cow-store/base/scope.h"
#include "engine/host/io/byte-queue.h"
#include "engine/host/io/listener.h"
#include "engine/host/io/loop.h"
#include "engine/host/io/peer.h"
#include "engine/host/io/tcp-socket.h"
#include "snapshot/memory/unix-socket.h"

enum {
    /* Half of what a link carries, so that one port's clients cannot block the owner's calls. */
    TUNNEL_LIMIT = 512
};

struct Forward {
    GMainContext *context;
    Link *link;
    uint32_t guest_port;
    char *address;
    uint16_t private_port; /* 0 unless it is on TCP, and not shared */
    int fd;                /* the listener's */
    Listener *listener;
    GQueue tunnels; /* loop thread only */
};

/* Tunnels */

typedef struct {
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
} Tunnel;

static void tunnel_free(Tunnel *tunnel)
{
    g_queue_unlink(tunnel->tunnels, &tunnel->in_tunnels);
    g_source_destroy(&tunnel->source);
    g_clear_pointer(&tunnel->stream, link_stream_free);
    fd_clear(&tunnel->fd);
    byte_queue_clear(&tunnel->to_host);
    g_source_unref(&tunnel->source);
}

static void tunnel_reset(Tunnel *tunnel)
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

/* The socket is ready, or the wait is over. While a dozing VM is resumed, what the host sends stays
 * in the socket, so that the guest gets it only after its clock has been set. */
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

/* Takes over `fd`. The tunnel is in `tunnels` for as long as it lasts. */
static void tunnel_open(GQueue *tunnels, int fd, GMainContext *context, Link *link,
                        uint32_t guest_port)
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

/* Private ports */

/* A count, since a port can be claimed again before its last holder has been freed. It is global,
 * as the host's ports are. */
static _Atomic uint8_t claims[UINT16_MAX + 1];

uint16_t private_port_claim(const char *address)
{
    uint16_t port = g_ascii_strtoull(strrchr(address, ':') + 1, NULL, 10);
    claims[port]++;
    return port;
}

void private_port_release(uint16_t port)
{
    claims[port]--;
}

bool port_is_private(uint16_t port)
{
    return claims[port] > 0;
}

/* Forwards */

/* NULL for a TCP address. */
static const char *address_get_path(const char *address)
{
    return g_str_has_prefix(address, FORWARD_UNIX_PREFIX) ? address + strlen(FORWARD_UNIX_PREFIX)
                                                          : NULL;
}

static void on_accepted(int fd, void *data)
{
    Forward *forward = data;
    if (forward->tunnels.length >= TUNNEL_LIMIT ||
        (forward->private_port && !tcp_owner_is_trusted(fd)) ||
        (address_get_path(forward->address) && !peer_check(fd, NULL)))
        tcp_socket_reset(fd);
    else
        tunnel_open(&forward->tunnels, fd, forward->context, forward->link, forward->guest_port);
}

static int tcp_listen(const char *address, bool shared, char **bound, GError **error)
{
    if (!shared && !g_str_has_prefix(address, "127.0.0.1:")) {
        fail(error, TINE_ERROR_INVALID, "cannot keep %s private: it is not on 127.0.0.1", address);
        return -1;
    }
    auto_fd int fd = tcp_socket_listen(address, error);
    if (fd < 0 || (!shared && !tcp_owner_check_support(fd, error)))
        return -1;
    *bound = tcp_socket_get_address(fd, error);
    return *bound ? g_steal_fd(&fd) : -1;
}

Forward *forward_open(GMainContext *context, Link *link, uint32_t guest_port, const char *address,
                      bool shared, GError **error)
{
    if (!forward_check_port(guest_port, error))
        return NULL;
    const char *path = address_get_path(address);
    char *bound = NULL;
    int fd =
        path ? unix_socket_listen(path, 0600, error) : tcp_listen(address, shared, &bound, error);
    if (fd < 0)
        return NULL;

    Forward *forward = g_new0(Forward, 1);
    forward->context = context;
    forward->link = link_ref(link);
    forward->guest_port = guest_port;
    forward->address = path ? g_strdup(address) : bound;
    if (!path && !shared)
        forward->private_port = private_port_claim(bound);
    forward->fd = fd;
    forward->listener = listener_new(fd, context, on_accepted, forward);
    return forward;
}

bool forward_check_port(uint32_t guest_port, GError **error)
{
    return (guest_port >= 1 && guest_port <= UINT16_MAX) ||
           fail(error, TINE_ERROR_INVALID, "%u is not a port: give one from 1 to 65535",
                guest_port);
}

const char *forward_get_address(const Forward *forward)
{
    return forward->address;
}

static void forward_free(void *data)
{
    Forward *forward = data;
    listener_free(forward->listener);
    if (forward->private_port)
        private_port_release(forward->private_port);
    while (forward->tunnels.head)
        tunnel_reset(forward->tunnels.head->data);
    link_unref(forward->link);
    g_free(forward->address);
    g_free(forward);
}

void forward_close(Forward *forward)
{
    /* This stops the listening, and leaves the descriptor to the loop, which may be using it. */
    shutdown(forward->fd, SHUT_RDWR);
    const char *path = address_get_path(forward->address);
    if (path)
        unlink(path);
    loop_post(forward->context, forward_free, forward);
}
