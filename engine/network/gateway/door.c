#include "engine/network/gateway/door.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "cow-store/base/scope.h"
#include "snapshot/memory/unix-socket.h"

struct Door {
    int listening_fd;
    int file_fd;
    char *path;
};

Door *door_new(const char *scratch_path, GError **error)
{
    auto_fd int listening_fd = unix_socket_listen(scratch_path, 0600, error);
    if (listening_fd < 0)
        return NULL;
    auto_fd int file_fd = open(scratch_path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (file_fd < 0 || unlink(scratch_path) < 0 || fcntl(listening_fd, F_SETFL, O_NONBLOCK) < 0) {
        fail_errno(error, "cannot make the socket %s private", scratch_path);
        return NULL;
    }
    Door *door = g_new0(Door, 1);
    door->path = g_strdup_printf("/proc/self/fd/%d", file_fd);
    door->listening_fd = g_steal_fd(&listening_fd);
    door->file_fd = g_steal_fd(&file_fd);
    return door;
}

void door_free(Door *door)
{
    close(door->listening_fd);
    close(door->file_fd);
    g_free(door->path);
    g_free(door);
}

const char *door_get_path(const Door *door)
{
    return door->path;
}

void door_clear(Door *door)
{
    int fd;
    while ((fd = accept4(door->listening_fd, NULL, NULL, SOCK_CLOEXEC)) >= 0)
        close(fd);
}
