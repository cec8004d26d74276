/* tine-qemu: what libvirt runs as the emulator. It prepares its own process and becomes QEMU. */
#include "engine/qemu/launcher.h"

#include <err.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "snapshot/memory/mapper/protocol.h"

/* `path` has room for PATH_MAX. */
static void find_sibling(const char *program, const char *name, char *path)
{
    char sibling[PATH_MAX];
    const char *slash = strrchr(program, '/');
    snprintf(sibling, sizeof sibling, "%.*s%s", slash ? (int)(slash + 1 - program) : 0, program,
             name);
    if (!realpath(sibling, path))
        err(1, "cannot find %s", sibling);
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

    if (getenv(MAPPER_SOCKET_VARIABLE)) {
        char mapper[PATH_MAX];
        find_sibling(argv[0], MAPPER_LIBRARY, mapper);
        setenv("LD_PRELOAD", mapper, 1);
    }
    if (access("/dev/kvm", R_OK | W_OK) < 0)
        probe_without_kvm(argv);

    /* Under Yama only an ancestor may read this process's memory, and a restarted engine is none.
     * The usual checks of user and capability still apply. */
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);

    char qemu[PATH_MAX];
    find_sibling(argv[0], LAUNCHER_QEMU_NAME, qemu);
    argv[0] = qemu;
    execv(qemu, argv);
    err(1, "cannot run %s", qemu);
}
