/* tine-qemu: what libvirt runs as the emulator. It prepares its own process and becomes QEMU. */
#include "engine/qemu/launcher.h"

#include <err.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "images/programs/confinement.h"
#include "snapshot/memory/mapper/protocol.h"

enum {
    OOM_SCORE_STEP = 500,
    MAX_OOM_SCORE = 1000,
};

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

/* libvirt has QEMU read a key from a folder of libvirt's. */
static char *find_key(char **argv)
{
    static const char before[] = "\"file\":\"";
    for (; *argv; argv++) {
        const char *found = strstr(*argv, "\"qom-type\":\"secret\"") ? strstr(*argv, before) : NULL;
        if (found)
            return strndup(found + strlen(before), strcspn(found + strlen(before), "\""));
    }
    return NULL;
}

/* Cuts PREFIX/bin/PROGRAM down to where its libraries and firmware are. */
static const char *prefix_of(char *program)
{
    const char *prefix = dirname(dirname(program));
    return strcmp(prefix, "/") == 0 ? NULL : prefix;
}

/* All QEMU processes have one user, so this is what keeps each from the others and from the home.
 * Others' command lines stay out of sight, since the name of an export is its password. */
static void confine(char **argv, const char *mapper, const char *mapper_socket)
{
    char own[PATH_MAX], disks[PATH_MAX], qemu[PATH_MAX];
    snprintf(own, sizeof own, "%s", mapper_socket);
    find_sibling(argv[0], LAUNCHER_DISKS_NAME, disks);
    find_sibling(argv[0], LAUNCHER_QEMU_NAME, qemu);
    /* A rule for a folder of /proc holds only while its inode is cached, so keep it open. */
    open("/proc/self", O_PATH);

    char *key = find_key(argv);
    const PathRule rules[] = {
        {dirname(own), PATH_ACCESS_OWN},     {dirname(disks), PATH_ACCESS_CONNECT},
        {mapper, PATH_ACCESS_READ},          {key, PATH_ACCESS_READ},
        {prefix_of(qemu), PATH_ACCESS_READ}, {"/dev/kvm", PATH_ACCESS_USE},
        {"/proc/self", PATH_ACCESS_USE},     {"/proc/sys", PATH_ACCESS_READ},
        {"/proc/cpuinfo", PATH_ACCESS_READ}, {"/proc/meminfo", PATH_ACCESS_READ},
    };
    if (!confinement_enter(rules, sizeof rules / sizeof *rules, false))
        err(1, "cannot confine QEMU");
    free(key);
}

/* Where memory does run out, one VM is a smaller loss than the engine or the disk server. */
static void raise_oom_score(void)
{
    FILE *file = fopen("/proc/self/oom_score_adj", "r+e");
    if (!file)
        return;
    char inherited[16];
    if (fgets(inherited, sizeof inherited, file) && fseek(file, 0, SEEK_SET) == 0)
        fprintf(file, "%ld", MIN(strtol(inherited, NULL, 10) + OOM_SCORE_STEP, MAX_OOM_SCORE));
    fclose(file);
}

int main(int argc, char **argv)
{
    if (geteuid() == 0)
        errx(1, "QEMU must not run as root");
    if (access("/dev/kvm", R_OK | W_OK) < 0)
        probe_without_kvm(argv);
    raise_oom_score();

    /* Without this variable it is libvirt's probe, which runs no guest. */
    const char *mapper_socket = getenv(MAPPER_SOCKET_VARIABLE);
    if (mapper_socket) {
        char mapper[PATH_MAX];
        find_sibling(argv[0], MAPPER_LIBRARY, mapper);
        confine(argv, mapper, mapper_socket);
        setenv("LD_PRELOAD", mapper, 1);
    }

    /* Under Yama only an ancestor may read this process's memory, and a restarted engine is none.
     * The usual checks of user and capability still apply. */
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);

    char qemu[PATH_MAX];
    find_sibling(argv[0], LAUNCHER_QEMU_NAME, qemu);
    argv[0] = qemu;
    execv(qemu, argv);
    err(1, "cannot run %s", qemu);
}
