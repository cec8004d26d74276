#include "guest-agent/boot/mounts.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "guest-agent/core/clock.h"
#include "guest-agent/core/home.h"
#include "guest-agent/core/scope.h"
#include "guest-agent/core/text-file.h"

#define NEW_ROOT "/sysroot"
#define EXT4_IOC_RESIZE_FS _IOW('f', 16, uint64_t)

enum {
    ROOT_WAIT_MS = 10 * 1000,
    ROOT_POLL_MS = 5,
    INERT = MS_NOSUID | MS_NODEV | MS_NOEXEC,
};

static const struct {
    const char *path;
    const char *type;
    unsigned long flags;
    const char *options;
} early_mounts[] = {
    {"/dev", "devtmpfs", MS_NOSUID, "mode=755"},
    {"/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, "mode=620,gid=5,ptmxmode=666"},
    {"/dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, "mode=1777"},
    /* The agent keeps its own bound. With one here, a write to a mapped log could fault. */
    {HOME_PATH, "tmpfs", MS_NOSUID | MS_NODEV, "mode=700,size=0"},
    {"/proc", "proc", INERT, NULL},
    {"/sys", "sysfs", INERT, NULL},
    {"/sys/fs/cgroup", "cgroup2", INERT, "nsdelegate"},
};

static const char *const standard_links[][2] = {
    {"/dev/fd", "/proc/self/fd"},
    {"/dev/stdin", "/proc/self/fd/0"},
    {"/dev/stdout", "/proc/self/fd/1"},
    {"/dev/stderr", "/proc/self/fd/2"},
};

bool mounts_make_early(Failure *failure)
{
    for (size_t i = 0; i < LENGTH(early_mounts); i++) {
        const char *path = early_mounts[i].path;
        const char *type = early_mounts[i].type;
        mkdir(path, 0755);
        if (mount(type, path, type, early_mounts[i].flags, early_mounts[i].options) < 0)
            return failure_from_errno(failure, "cannot mount %s on %s", type, path);
    }
    for (size_t i = 0; i < LENGTH(standard_links); i++)
        if (symlink(standard_links[i][1], standard_links[i][0]) < 0)
            return failure_from_errno(failure, "cannot make %s", standard_links[i][0]);
    return true;
}

/* Asking for the present size does nothing. */
static bool root_grow(const char *device, Failure *failure)
{
    scoped_fd disk = open(device, O_RDONLY | O_CLOEXEC);
    scoped_fd root = open(NEW_ROOT, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    uint64_t disk_bytes;
    struct statfs file_system;
    if (ioctl(disk, BLKGETSIZE64, &disk_bytes) < 0 || fstatfs(root, &file_system) < 0)
        return failure_from_errno(failure, "cannot measure %s", device);
    uint64_t blocks = disk_bytes / file_system.f_bsize;
    if (ioctl(root, EXT4_IOC_RESIZE_FS, &blocks) < 0)
        return failure_from_errno(failure, "cannot grow the file system on %s", device);
    return true;
}

static bool root_mount(Failure *failure)
{
    scoped_memory char *device = kernel_option("root", NULL);
    scoped_memory char *type = kernel_option("rootfstype", "ext4");
    if (!device)
        return failure_set(failure, AGENT__CODE__CODE_INVALID,
                           "the kernel's command line has no root=");
    int64_t deadline_ms = clock_uptime_ms() + ROOT_WAIT_MS;
    while (access(device, F_OK) < 0 && clock_uptime_ms() < deadline_ms)
        clock_sleep_ms(ROOT_POLL_MS);

    mkdir(NEW_ROOT, 0755);
    if (mount(device, NEW_ROOT, type, 0, "discard") < 0)
        return failure_from_errno(failure, "cannot mount %s as %s", device, type);
    if (strcmp(type, "ext4") == 0 && !root_grow(device, failure))
        failure_log(failure);
    return true;
}

bool mounts_enter_root(Failure *failure)
{
    if (!root_mount(failure))
        return false;
    for (size_t i = 0; i < LENGTH(early_mounts); i++) {
        const char *path = early_mounts[i].path;
        if (strchr(path + 1, '/'))
            continue; /* it moves with its parent */
        char target[PATH_MAX];
        snprintf(target, sizeof target, NEW_ROOT "%s", path);
        mkdir(target, 0755);
        if (mount(path, target, NULL, MS_MOVE, NULL) < 0)
            return failure_from_errno(failure, "cannot move %s into the root", path);
    }
    if (chdir(NEW_ROOT) < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 ||
        chdir("/") < 0)
        return failure_from_errno(failure, "cannot switch to the root file system");
    return true;
}

bool mounts_make_run(Failure *failure)
{
    mkdir("/run", 0755);
    return mount("tmpfs", "/run", "tmpfs", MS_NOSUID | MS_NODEV, "mode=755,size=20%") == 0 ||
           failure_from_errno(failure, "cannot mount tmpfs on /run");
}
