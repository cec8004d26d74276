#include "engine/qemu/handover.h"

#include <sys/socket.h>

#include "cow-store/base/scope.h"
#include "cow-store/base/unix-socket.h"

struct Handover {
    int listener;
    int fd;
    pthread_t thread;
};

/* A failure here is the launcher's to report. */
static void *serve(void *data)
{
    Handover *handover = data;
    auto_fd int launcher =
        (int)TEMP_FAILURE_RETRY(accept4(handover->listener, NULL, NULL, SOCK_CLOEXEC));
    if (launcher < 0)
        return NULL;

    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    struct msghdr message = {
        .msg_iov = &(struct iovec){(char[1]){0}, 1},
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof control,
    };
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &handover->fd, sizeof(int));
    sendmsg(launcher, &message, MSG_NOSIGNAL);
    return NULL;
}

Handover *handover_offer(const Runtime *runtime, const char *socket_path, int fd, GError **error)
{
    auto_fd int listener = unix_socket_listen(socket_path, 0600, error);
    if (listener < 0 || !runtime_share(runtime, socket_path, 0660, error))
        return NULL;

    g_autofree Handover *handover = g_new(Handover, 1);
    *handover = (Handover){.listener = listener, .fd = fd};
    errno = pthread_create(&handover->thread, NULL, serve, handover);
    if (errno) {
        fail_errno(error, "cannot start a thread");
        return NULL;
    }
    listener = -1;
    return g_steal_pointer(&handover);
}

void handover_free(Handover *handover)
{
    shutdown(handover->listener, SHUT_RDWR); /* wakes accept() */
    pthread_join(handover->thread, NULL);
    close(handover->listener);
    g_free(handover);
}
