#include "guest-agent/boot/boot.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <termios.h>

#include "guest-agent/boot/leftovers.h"
#include "guest-agent/boot/mounts.h"
#include "guest-agent/boot/network.h"
#include "guest-agent/core/home.h"
#include "guest-agent/core/options.h"
#include "guest-agent/core/scope.h"
#include "guest-agent/core/text-file.h"
#include "guest-agent/life/keeper.h"
#include "guest-agent/life/standby.h"
#include "guest-agent/machine/init.h"
#include "guest-agent/process/cgroup.h"
#include "guest-agent/process/config.h"

static _Noreturn void boot_fail(const Failure *failure)
{
    dprintf(STDERR_FILENO, "tine-agent: cannot boot: %s\n", failure->message);
    tcdrain(STDERR_FILENO);
    _exit(1);
}

/* A module that is missed shows as a missing device, if it was needed. */
static void module_load(const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "/modules/%s", name);
    scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC);
    if (syscall(SYS_finit_module, fd, "", 0) < 0 && errno != EEXIST && errno != ENODEV) {
        Failure failure;
        failure_from_errno(&failure, "cannot load %s", path);
        failure_log(&failure);
    }
    unlink(path);
}

static void modules_load(void)
{
    struct dirent **entries = NULL;
    int count = scandir("/modules", &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        if (entries[i]->d_name[0] != '.')
            module_load(entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
}

/* To these watchdogs, a VM that was paused or starved by its host looks like a stuck kernel. */
static void watchdogs_silence(void)
{
    text_file_set("/sys/module/rcupdate/parameters/rcu_cpu_stall_suppress", "1");
    text_file_set("/sys/module/workqueue/parameters/watchdog_thresh", "0");
    text_file_set("/proc/sys/kernel/watchdog", "0");
    text_file_set("/proc/sys/kernel/hung_task_timeout_secs", "0");
}

/* The initramfs goes out of reach, and the agent will be started again. */
static bool file_move_home(const char *from, const char *to, Failure *failure)
{
    scoped_fd source = open(from, O_RDONLY | O_CLOEXEC);
    if (source < 0 && errno == ENOENT)
        return true;
    scoped_fd copy = open(to, O_WRONLY | O_CREAT | O_CLOEXEC, 0700);
    char buffer[64 * 1024];
    ssize_t size;
    while ((size = read(source, buffer, sizeof buffer)) > 0 && descriptor_write(copy, buffer, size))
        continue;
    if (size != 0)
        return failure_from_errno(failure, "cannot copy %s to " HOME_PATH, from);
    unlink(from);
    return true;
}

static bool init_is_systemd(const char *init)
{
    scoped_memory char *target = realpath(init, NULL);
    return target && strcmp(basename(target), "systemd") == 0;
}

static bool run_prepare(bool with_leftovers, Failure *failure)
{
    scoped_fd on_disk = with_leftovers ? open("/run", O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (!mounts_make_run(failure))
        return false;
    if (on_disk < 0 || leftovers_copy_run(on_disk, failure))
        return true;
    /* They may have filled it. */
    failure_log(failure);
    umount2("/run", MNT_DETACH);
    return mounts_make_run(failure);
}

static _Noreturn void init_start(const char *init)
{
    Failure failure;
    bool has_config = access(CONFIG_FILE, F_OK) == 0;
    if (!run_prepare(has_config, &failure) || !init_hold(&failure))
        boot_fail(&failure);
    if (has_config && init_is_systemd(init) && !leftovers_keep_tmp(&failure))
        failure_log(&failure);
    if (init_is_systemd(init) && !standby_install(&failure))
        failure_log(&failure);

    pid_t keeper = fork();
    if (keeper == 0)
        keeper_begin();
    /* The agent answers from a cgroup of its own, so systemd does not find it in the root one. */
    if (keeper > 0)
        init_await_release();
    if (keeper > 0 && chdir("/") == 0)
        execl(init, init, NULL);
    failure_from_errno(&failure, "cannot start %s", init);
    boot_fail(&failure);
}

void boot(void)
{
    Failure failure;
    umask(022);
    if (!mounts_make_early(&failure))
        boot_fail(&failure);
    modules_load();
    watchdogs_silence();
    if (!file_move_home("/init", HOME_PATH "/" HOME_PROGRAM, &failure) ||
        !file_move_home("/" CONFIG_FILE, HOME_PATH "/" CONFIG_FILE, &failure) ||
        !mounts_enter_root(&failure) || !cgroups_create(&failure))
        boot_fail(&failure);
    if (!network_configure(&failure))
        failure_log(&failure);
    if (chdir(HOME_PATH) < 0) {
        failure_from_errno(&failure, "cannot enter " HOME_PATH);
        boot_fail(&failure);
    }

    const char *init = kernel_option("init", "/sbin/init");
    if (access(init, X_OK) == 0)
        init_start(init);
    keeper_begin();
}
