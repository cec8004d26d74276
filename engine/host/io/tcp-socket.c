#include "engine/host/io/tcp-socket.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

#include "cow-store/base/scope.h"

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} Address;

static bool address_parse(const char *text, Address *address)
{
    const char *colon = strrchr(text, ':');
    uint64_t port;
    if (!colon || !g_ascii_string_to_unsigned(colon + 1, 10, 0, UINT16_MAX, &port, NULL))
        return false;

    if (text[0] == '[' && colon[-1] == ']') {
        g_autofree char *host = g_strndup(text + 1, colon - text - 2);
        address->v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
        return inet_pton(AF_INET6, host, &address->v6.sin6_addr) == 1;
    }
    g_autofree char *host = g_strndup(text, colon - text);
    address->v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
    return inet_pton(AF_INET, host, &address->v4.sin_addr) == 1;
}

static bool option_enable(int fd, int level, int option)
{
    const int on = 1;
    return setsockopt(fd, level, option, &on, sizeof on) == 0;
}

char *tcp_endpoint_format(const char *host, uint16_t port)
{
    return g_strdup_printf(strchr(host, ':') ? "[%s]:%u" : "%s:%u", host, port);
}

int tcp_socket_listen(const char *address, GError **error)
{
    Address parsed;
    if (!address_parse(address, &parsed)) {
        fail(error, TINE_ERROR_INVALID,
             "'%s' is not an address: give a numeric one, such as 0.0.0.0:8080 or [::1]:8080",
             address);
        return -1;
    }

    /* Connections inherit TCP_NODELAY, without which a relay would delay small writes twice. */
    auto_fd int fd = socket(parsed.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || !option_enable(fd, SOL_SOCKET, SO_REUSEADDR) ||
        !option_enable(fd, IPPROTO_TCP, TCP_NODELAY) || bind(fd, &parsed.any, sizeof parsed) < 0 ||
        listen(fd, SOMAXCONN) < 0) {
        if (errno == EADDRNOTAVAIL)
            fail(error, TINE_ERROR_INVALID, "%s is not an address of this host", address);
        else if (errno == EADDRINUSE)
            fail(error, TINE_ERROR_EXISTS, "cannot listen on %s: %s", address, g_strerror(errno));
        else
            fail_errno(error, "cannot listen on %s", address);
        return -1;
    }
    return g_steal_fd(&fd);
}

char *tcp_socket_get_address(int fd, GError **error)
{
    Address address = {0};
    socklen_t size = sizeof address;
    if (getsockname(fd, &address.any, &size) < 0) {
        fail_errno(error, "cannot tell where a socket listens");
        return NULL;
    }

    char host[INET6_ADDRSTRLEN];
    if (address.any.sa_family == AF_INET6) {
        inet_ntop(AF_INET6, &address.v6.sin6_addr, host, sizeof host);
        return tcp_endpoint_format(host, ntohs(address.v6.sin6_port));
    }
    inet_ntop(AF_INET, &address.v4.sin_addr, host, sizeof host);
    return tcp_endpoint_format(host, ntohs(address.v4.sin_port));
}

void tcp_socket_reset(int fd)
{
    const struct linger at_once = {.l_onoff = 1, .l_linger = 0};
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    close(fd);
}

/* The peer's owner */

/* Describes the socket that is bound to `local` and connected to `remote`. Sets errno. */
static bool socket_describe(const struct sockaddr_in *local, const struct sockaddr_in *remote,
                            struct inet_diag_msg *description)
{
    const struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {
        .header = {.nlmsg_len = sizeof request,
                   .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                   .nlmsg_flags = NLM_F_REQUEST},
        .body = {.sdiag_family = AF_INET,
                 .sdiag_protocol = IPPROTO_TCP,
                 .idiag_states = UINT32_MAX,
                 .id = {.idiag_sport = local->sin_port,
                        .idiag_dport = remote->sin_port,
                        .idiag_src = {local->sin_addr.s_addr},
                        .idiag_dst = {remote->sin_addr.s_addr},
                        .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}},
    };
    struct {
        struct nlmsghdr header;
        union {
            struct inet_diag_msg description;
            struct nlmsgerr failure;
        };
    } reply = {0};

    auto_fd int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (fd < 0 || send(fd, &request, sizeof request, 0) < 0 ||
        recv(fd, &reply, sizeof reply, MSG_DONTWAIT) < 0)
        return false;
    if (reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY || reply.header.nlmsg_len < sizeof reply) {
        errno = reply.header.nlmsg_type == NLMSG_ERROR ? -reply.failure.error : EPROTO;
        return false;
    }
    *description = reply.description;
    return true;
}

bool tcp_owner_find(int fd, uid_t *owner)
{
    struct sockaddr_in ours = {0};
    struct sockaddr_in theirs = {0};
    socklen_t size = sizeof ours;
    struct inet_diag_msg peer;
    if (getsockname(fd, (struct sockaddr *)&ours, &size) < 0 ||
        getpeername(fd, (struct sockaddr *)&theirs, &size) < 0 ||
        !socket_describe(&theirs, &ours, &peer))
        return false;

    /* A socket that has been closed has no inode, and is reported as root's. One that is gone
     * altogether is answered for by whoever listens on its port. */
    *owner = peer.idiag_uid;
    return peer.idiag_inode != 0 && peer.idiag_state != TCP_LISTEN;
}

bool tcp_owner_check_support(int listening_fd, GError **error)
{
    struct sockaddr_in ours = {0};
    const struct sockaddr_in anybody = {0};
    socklen_t size = sizeof ours;
    struct inet_diag_msg description;
    if (getsockname(listening_fd, (struct sockaddr *)&ours, &size) == 0 &&
        socket_describe(&ours, &anybody, &description))
        return true;
    return fail(error, TINE_ERROR_WRONG_STATE,
                "cannot keep a port private, since the kernel does not tell who connects "
                "(sock_diag: %s): load the module tcp_diag, or use a Unix socket",
                g_strerror(errno));
}

bool tcp_owner_is_trusted(int fd)
{
    uid_t owner;
    return tcp_owner_find(fd, &owner) && (owner == geteuid() || owner == 0);
}
