#include "engine/network/forward/forward.h"

#include <sys/socket.h>

#include "engine/host/io/listener.h"
#include "engine/host/io/loop.h"
#include "engine/host/io/peer.h"
#include "cow-store/base/scope.h"
#include "snapshot/memory/unix-socket.h"
#include "engine/network/forward/private-port.h"
#include "engine/host/io/tcp-owner.h"
#include "engine/host/io/tcp-socket.h"
#include "engine/network/forward/tunnel.h"

enum {
    /* Half of what a link carries, so that visitors to one port cannot shut the owner out. */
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
