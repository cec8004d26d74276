#include "engine/qemu/probes.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "images/programs/program.h"
#include "cow-store/base/scope.h"
#include "engine/host/process.h"
#include "engine/qemu/hypervisor.h"
#include "engine/qemu/launcher.h"
#include "snapshot/memory/mapper/protocol.h"

/* Each probe has a folder, in which it locks a file and then makes its socket. */
#define PROBE_PREFIX "qmp-"
#define PROBE_LOCK "qmp.pid"

/* Says what the copies were made from. It is written last. */
#define STAMP_FILE "launcher.stamp"

static pid_t lock_holder(int fd)
{
    struct flock lock = {.l_type = F_WRLCK};
    return fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_pid : 0;
}

/* Once the folder has another name, a probe that has yet to take its lock fails by itself. */
static void end_probe(const char *directory)
{
    g_autofree char *moved = g_strconcat(directory, "~", NULL);
    g_autofree char *lock = g_build_filename(moved, PROBE_LOCK, NULL);
    if (rename(directory, moved) < 0)
        return;
    auto_fd int fd = open(lock, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    pid_t pid = fd >= 0 ? lock_holder(fd) : 0;
    auto_fd int pidfd = pid > 0 ? process_open(pid) : -1;
    if (pidfd >= 0 && lock_holder(fd) == pid)
        process_kill(pidfd);
    path_remove(moved, NULL);
}

void probes_sweep(const Runtime *runtime)
{
    g_autofree char *parent = runtime_path(runtime, QEMU_FOLDER);
    g_auto(GStrv) names = directory_list(parent);
    for (char **name = names; *name; name++) {
        g_autofree char *directory = g_build_filename(parent, *name, NULL);
        if (g_str_has_prefix(*name, PROBE_PREFIX))
            end_probe(directory);
    }
}

static bool stamp_add(GString *stamp, const char *path, GError **error)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return fail_errno(error, "cannot read %s", path);
    g_string_append_printf(stamp, "%s %ju %jd.%ld\n", path, (uintmax_t)status.st_ino,
                           (intmax_t)status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    return true;
}

static bool install_copy(const Runtime *runtime, const char *original, const char *name,
                         GError **error)
{
    g_autofree char *copy = runtime_path(runtime, name);
    size_t size;
    g_autofree char *content = file_load(original, &size, error);
    return content && path_remove(copy, error) && file_save(copy, content, size, error) &&
           runtime_share(runtime, copy, 0750, error);
}

static bool install_link(const Runtime *runtime, const char *qemu, GError **error)
{
    g_autofree char *link = runtime_path(runtime, LAUNCHER_QEMU_NAME);
    unlink(link);
    return symlink(qemu, link) == 0 || fail_errno(error, "cannot make the link %s", link);
}

bool probes_has_launcher(const Runtime *runtime)
{
    g_autofree char *link = runtime_path(runtime, LAUNCHER_QEMU_NAME);
    return g_file_test(link, G_FILE_TEST_IS_SYMLINK) &&
           runtime_has(runtime, (const char *[]){LAUNCHER_NAME, MAPPER_LIBRARY, NULL});
}

bool probes_install_launcher(const Runtime *runtime, const char *qemu, GError **error)
{
    g_autofree char *launcher = program_find_own(LAUNCHER_NAME, error);
    g_autofree char *mapper = launcher ? program_find_own(MAPPER_LIBRARY, error) : NULL;
    g_autoptr(GString) stamp = g_string_new(NULL);
    if (!mapper || !stamp_add(stamp, launcher, error) || !stamp_add(stamp, mapper, error) ||
        !stamp_add(stamp, qemu, error))
        return false;

    g_autofree char *path = runtime_path(runtime, STAMP_FILE);
    g_autofree char *installed = file_load(path, NULL, NULL);
    if (g_strcmp0(installed, stamp->str) == 0 && probes_has_launcher(runtime))
        return true;
    return path_remove(path, error) && install_copy(runtime, launcher, LAUNCHER_NAME, error) &&
           fault_check("launcher.install", error) &&
           install_copy(runtime, mapper, MAPPER_LIBRARY, error) &&
           install_link(runtime, qemu, error) && file_save(path, stamp->str, stamp->len, error);
}
