/* tine-qemu: what libvirt runs as the emulator. It prepares its own process and becomes QEMU. */
#include "engine/qemu/launcher.h"

#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static void receive_memory_image(const char *socket_path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", socket_path);
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message = {
        .msg_iov = &(struct iovec){(char[1]){0}, 1},
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof control,
    };
    int engine = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (engine < 0 || connect(engine, (struct sockaddr *)&address, sizeof address) < 0 ||
        recvmsg(engine, &message, MSG_CMSG_CLOEXEC) < 0)
        err(1, "cannot get the memory image from %s", socket_path);

    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (!header || header->cmsg_type != SCM_RIGHTS)
        errx(1, "the engine sent no memory image");
    int image;
    memcpy(&image, CMSG_DATA(header), sizeof image);
    if (fcntl(image, F_DUPFD, LAUNCHER_MEMORY_FD) != LAUNCHER_MEMORY_FD)
        errx(1, "descriptor %d is not free for the memory image", LAUNCHER_MEMORY_FD);
}

/* libvirt probes with KVM first. Where that is refused, it distrusts the result and probes again
 * at every start. */
static void probe_without_kvm(char **argv)
{
    for (; *argv; argv++)
        if (strcmp(*argv, "none,accel=kvm:tcg") == 0)
            *argv = "none,accel=tcg";
}

int main(int argc, char **argv)
{
    if (geteuid() == 0)
        errx(1, "QEMU must not run as root");

    const char *memory_socket = getenv(LAUNCHER_MEMORY_VARIABLE);
    if (memory_socket)
        receive_memory_image(memory_socket);
    if (access("/dev/kvm", R_OK | W_OK) < 0)
        probe_without_kvm(argv);

    /* Under Yama only an ancestor may read this process's memory, and a restarted engine is none.
     * The usual checks of user and capability still apply. */
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);

    char link[PATH_MAX], qemu[PATH_MAX];
    const char *slash = strrchr(argv[0], '/');
    snprintf(link, sizeof link, "%.*s" LAUNCHER_QEMU_NAME, slash ? (int)(slash + 1 - argv[0]) : 0,
             argv[0]);
    if (!realpath(link, qemu))
        err(1, "cannot find QEMU at %s", link);
    argv[0] = qemu;
    execv(qemu, argv);
    err(1, "cannot run %s", qemu);
}
