/* The kernel starts the agent as /init. It mounts /dev, /proc and /sys, loads the modules, copies
 * itself into its home and switches to the root disk. Then it forks the keeper, and execs the
 * image's init once the host asks for that. In an image without an init, it becomes the keeper
 * itself. */
#include "guest-agent/boot/boot.h"

#include <arpa/inet.h>
#include <cpuid.h>
#include <fcntl.h>
#include <limits.h>
#include <net/if.h>
#include <net/route.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <termios.h>

#include "guest-agent/boot/mounts.h"
#include "guest-agent/core/address.h"
#include "guest-agent/core/failure.h"
#include "guest-agent/core/home.h"
#include "guest-agent/core/scope.h"
#include "guest-agent/core/text-file.h"
#include "guest-agent/files/ownership.h"
#include "guest-agent/files/tree-reader.h"
#include "guest-agent/files/tree-writer.h"
#include "guest-agent/keeper/keeper.h"
#include "guest-agent/machine/init.h"
#include "guest-agent/process/cgroup.h"
#include "guest-agent/process/environment.h"

#define TMPFILES "/run/tmpfiles.d"
#define UNITS "/run/systemd/system"

/* The network */

static struct sockaddr address_parse(const char *text)
{
    union {
        struct sockaddr_in inet;
        struct sockaddr any;
    } address = {.inet.sin_family = AF_INET};
    inet_pton(AF_INET, text, &address.inet.sin_addr);
    return address.any;
}

static bool interface_set_up(int control, const char *name)
{
    struct ifreq request = {0};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    if (ioctl(control, SIOCGIFFLAGS, &request) < 0)
        return false;
    request.ifr_flags |= IFF_UP;
    return ioctl(control, SIOCSIFFLAGS, &request) == 0;
}

/* Brings up the loopback, then the NIC with its address and default route. */
static bool network_configure(Failure *failure)
{
    scoped_fd control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (!interface_set_up(control, "lo"))
        return failure_from_errno(failure, "cannot bring up the loopback");

    struct ifreq address = {.ifr_name = GUEST_INTERFACE, .ifr_addr = address_parse(GUEST_ADDRESS)};
    struct ifreq mask = {.ifr_name = GUEST_INTERFACE, .ifr_netmask = address_parse(GUEST_NETMASK)};
    struct rtentry route = {
        .rt_dst = address_parse("0.0.0.0"),
        .rt_genmask = address_parse("0.0.0.0"),
        .rt_gateway = address_parse(GUEST_GATEWAY),
        .rt_flags = RTF_UP | RTF_GATEWAY,
    };
    if (ioctl(control, SIOCSIFADDR, &address) < 0 || ioctl(control, SIOCSIFNETMASK, &mask) < 0 ||
        !interface_set_up(control, GUEST_INTERFACE) || ioctl(control, SIOCADDRT, &route) < 0)
        return failure_from_errno(failure, "cannot configure " GUEST_INTERFACE);
    return true;
}

/* A container's /run and /tmp
 *
 * A container's programs expect the files that its build left in /run and /tmp, but an init starts
 * with both empty. So for an image that has a config, those files are kept. */

/* A socket that was left behind has nobody listening. */
static bool take_all_but_sockets(const Agent__TreePart *part, void *writer, Failure *failure)
{
    return (part->part_case == AGENT__TREE_PART__PART_ENTRY &&
            part->entry->type == AGENT__FILE_TYPE__FILE_TYPE_OTHER) ||
           tree_writer_take(part, writer, failure);
}

/* Copies into /run what is in `folder`, the /run of the disk, which a mount now covers. */
static bool run_copy_from_disk(int folder, Failure *failure)
{
    const Path path = path_from_text("/run");
    scoped_at_path copy = AT_PATH_INIT;
    if (!at_path_open(&copy, path, "write", failure))
        return false;
    scoped(tree_writer_free) TreeWriter *writer = tree_writer_new(&copy, path, (WriteOptions){0});
    const ReadOptions options = {.holes = true};
    Agent__UploadResponse totals;
    return tree_read(&(AtPath){folder, "."}, path, options, take_all_but_sockets, writer,
                     failure) &&
           tree_writer_finish(writer, &totals, failure);
}

/* Has systemd neither empty /tmp nor mount over it, unless the image's /etc says otherwise. */
static bool tmp_preserve(Failure *failure)
{
    return (folder_make_all(path_from_text(TMPFILES), NULL) &&
            text_file_write(TMPFILES "/tmp.conf", "d /tmp 1777 root root -\n") &&
            folder_make_all(path_from_text(UNITS), NULL) &&
            symlink("/dev/null", UNITS "/tmp.mount") == 0) ||
           failure_from_errno(failure, "cannot keep systemd from emptying /tmp");
}

/* The boot */

static _Noreturn void boot_fail(const Failure *failure)
{
    dprintf(STDERR_FILENO, "tine-agent: cannot boot: %s\n", failure->message);
    tcdrain(STDERR_FILENO);
    _exit(1);
}

/* A failure is only logged. If the module was needed, its device will be missing. */
static void module_load(const char *path)
{
    scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC);
    if (syscall(SYS_finit_module, fd, "", 0) < 0 && errno != EEXIST && errno != ENODEV &&
        errno != EOPNOTSUPP) {
        Failure failure;
        failure_from_errno(&failure, "cannot load %s", path);
        failure_log(&failure);
    }
}

/* Loads a folder's modules if they are `wanted`, and frees their memory either way. */
static void modules_load(const char *folder, bool wanted)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", folder, entries[i]->d_name);
        if (wanted && entries[i]->d_name[0] != '.')
            module_load(path);
        unlink(path);
        free(entries[i]);
    }
    free(entries);
}

static bool cpu_has_virtualization(void)
{
    const unsigned vmx = 1 << 5, svm = 1 << 2;
    unsigned eax, ebx, ecx, edx;
    return (__get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & vmx) ||
           (__get_cpuid(0x80000001, &eax, &ebx, &ecx, &edx) && ecx & svm);
}

/* To these watchdogs, a VM that was paused or starved by its host looks like a stuck kernel. */
static void watchdogs_disable(void)
{
    text_file_set("/sys/module/rcupdate/parameters/rcu_cpu_stall_suppress", "1");
    text_file_set("/sys/module/workqueue/parameters/watchdog_thresh", "0");
    text_file_set("/proc/sys/kernel/watchdog", "0");
    text_file_set("/proc/sys/kernel/hung_task_timeout_secs", "0");
}

/* The initramfs is unreachable after the switch of root, and the agent needs these files later. */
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

static bool run_prepare(bool keeps_files, Failure *failure)
{
    scoped_fd on_disk = keeps_files ? open("/run", O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (!mounts_make_run(failure))
        return false;
    if (on_disk < 0 || run_copy_from_disk(on_disk, failure))
        return true;
    /* The copy may have filled /run. */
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
    if (has_config && init_is_systemd(init) && !tmp_preserve(&failure))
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
    modules_load("/modules", true);
    modules_load("/kvm-modules", cpu_has_virtualization());
    watchdogs_disable();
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
