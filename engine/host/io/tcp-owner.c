#include "engine/host/io/tcp-owner.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

#include "cow-store/base/scope.h"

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
