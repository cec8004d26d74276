/* The kernel gives the peer's pid as it was at the connect. A confined process could connect, hand
 * the socket on and exit, in the hope that another gets its number. From Linux 6.5 the kernel also
 * gives a pidfd, which settles that. Before, the process with that number must have the socket. */
#include "engine/host/io/peer.h"

#include <poll.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "images/programs/confinement.h"

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77
#endif

/* The kernel does not tell of a socket that was made in another network namespace. */
static bool find_peer_inode(int fd, uint32_t *inode)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return false;
    const struct {
        struct nlmsghdr header;
        struct unix_diag_req body;
    } request = {
        {.nlmsg_len = sizeof request,
         .nlmsg_type = SOCK_DIAG_BY_FAMILY,
         .nlmsg_flags = NLM_F_REQUEST},
        {.sdiag_family = AF_UNIX,
         .udiag_ino = status.st_ino,
         .udiag_show = UDIAG_SHOW_PEER,
         .udiag_cookie = {UINT32_MAX, UINT32_MAX}},
    };
    struct {
        struct nlmsghdr header;
        struct unix_diag_msg description;
        struct rtattr first;
        uint32_t value;
    } reply = {0};
    auto_fd int diag = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (diag < 0 || send(diag, &request, sizeof request, 0) < 0 ||
        recv(diag, &reply, sizeof reply, MSG_DONTWAIT) < 0)
        return false;
    *inode = reply.value;
    return reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY && reply.first.rta_type == UNIX_DIAG_PEER;
}

/* A process whose descriptors cannot be examined, such as one in a container or sshd, is accepted
 * as long as the other end is still open. */
static bool may_have_other_end(pid_t pid, int fd)
{
    if (poll(&(struct pollfd){.fd = fd}, 1, 0) != 0)
        return false;
    uint32_t inode;
    g_autofree char *folder = g_strdup_printf("/proc/%d/fd", pid);
    g_auto(GStrv) numbers = find_peer_inode(fd, &inode) ? directory_read(folder, NULL) : NULL;
    if (!numbers)
        return true;
    for (char **number = numbers; *number; number++) {
        g_autofree char *link = g_build_filename(folder, *number, NULL);
        g_autofree char *wanted = g_strdup_printf("socket:[%u]", inode);
        g_autoptr(GError) cause = NULL;
        g_autofree char *target = g_file_read_link(link, &cause);
        if (target ? g_str_equal(target, wanted) : cause->code == G_FILE_ERROR_ACCES)
            return true;
    }
    return false;
}

/* A pidfd, or -1. */
static int open_peer(int fd, pid_t pid)
{
    auto_fd int pidfd = -1;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERPIDFD, &pidfd, &(socklen_t){sizeof pidfd}) == 0 ||
        errno != ENOPROTOOPT)
        return g_steal_fd(&pidfd);
    pidfd = pidfd_open(pid, 0);
    return pidfd >= 0 && may_have_other_end(pid, fd) ? g_steal_fd(&pidfd) : -1;
}

bool peer_check(int fd, GError **error)
{
    struct ucred peer = {.uid = (uid_t)-1};
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    if (peer.uid != 0 && peer.uid != geteuid())
        return fail(error, TINE_ERROR_DENIED, "user %u is not the owner", peer.uid);
    /* No confined process is root or lies outside our pid namespace. And if this process looks
     * confined itself, the test cannot tell the two apart. */
    if (peer.uid == 0 || peer.pid == 0 || confinement_may_apply(getpid()))
        return true;

    auto_fd int pidfd = open_peer(fd, peer.pid);
    bool is_confined = confinement_may_apply(peer.pid);
    /* If the process is still alive, its id was not reused during that test. */
    if (pidfd < 0 || pidfd_send_signal(pidfd, 0, NULL, 0) < 0)
        return fail(error, TINE_ERROR_DENIED, "process %d, which connected, has gone", peer.pid);
    return !is_confined ||
           fail(error, TINE_ERROR_DENIED,
                "process %d is confined, as a QEMU and all that it starts are", peer.pid);
}
