#include "snapshot/memory/unix-socket.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "cow-store/base/scope.h"

/* An address holds 107 bytes of path. A longer one goes through `*directory`, a descriptor of its
 * folder, which must stay open while the address is used. */
static bool address_fill(struct sockaddr_un *address, const char *path, int *directory)
{
    const size_t room = sizeof address->sun_path;
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (g_strlcpy(address->sun_path, path, room) < room)
        return true;

    g_autofree char *parent = g_path_get_dirname(path);
    g_autofree char *name = g_path_get_basename(path);
    *directory = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (*directory < 0)
        return false;
    if (g_snprintf(address->sun_path, room, "/proc/self/fd/%d/%s", *directory, name) < (int)room)
        return true;
    errno = ENAMETOOLONG;
    return false;
}

int unix_socket_listen(const char *path, mode_t mode, GError **error)
{
    struct sockaddr_un address;
    auto_fd int directory = -1;
    auto_fd int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || !address_fill(&address, path, &directory) ||
        (unlink(path) < 0 && errno != ENOENT) ||
        bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || chmod(path, mode) < 0 ||
        listen(fd, SOMAXCONN) < 0) {
        fail_errno(error, "cannot listen on %s", path);
        return -1;
    }
    return g_steal_fd(&fd);
}

int unix_socket_connect(const char *path, GError **error)
{
    struct sockaddr_un address;
    auto_fd int directory = -1;
    auto_fd int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || !address_fill(&address, path, &directory) ||
        TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, sizeof address)) < 0) {
        fail_errno(error, "cannot connect to %s", path);
        return -1;
    }
    return g_steal_fd(&fd);
}

bool unix_socket_send(int fd, const void *data, size_t size, const int *passed_fds, size_t count)
{
    g_assert(count <= 2);
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(2 * sizeof(int))] = {0};
    struct iovec rest = {(void *)data, size};
    struct msghdr message = {.msg_iov = &rest, .msg_iovlen = 1, .msg_control = control};
    if (count > 0) {
        message.msg_controllen = CMSG_SPACE(count * sizeof(int));
        struct cmsghdr *header = CMSG_FIRSTHDR(&message);
        *header = (struct cmsghdr){CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(header), passed_fds, count * sizeof(int));
    }
    for (; rest.iov_len > 0; message.msg_controllen = 0) {
        ssize_t sent = TEMP_FAILURE_RETRY(sendmsg(fd, &message, MSG_NOSIGNAL));
        if (sent < 0)
            return false;
        rest = (struct iovec){(char *)rest.iov_base + sent, rest.iov_len - sent};
    }
    return true;
}
