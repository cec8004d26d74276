#include "engine/host/process.h"

#include <fcntl.h>
#include <glib-unix.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/fsuid.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"

enum {
    QUIET_SAMPLE_MS = 500,
    QUIET_CPU_US = 15 * 1000,
    PID_LIMIT = 1 << 22, /* the kernel's */
};

int process_open(pid_t pid)
{
    return pidfd_open(pid, 0);
}

bool process_await_exit(int pidfd, int timeout_ms)
{
    struct pollfd watch = {.fd = pidfd, .events = POLLIN};
    return TEMP_FAILURE_RETRY(poll(&watch, 1, timeout_ms)) > 0;
}

bool process_is_alive(int pidfd)
{
    return !process_await_exit(pidfd, 0);
}

static int64_t cpu_time_us(pid_t pid)
{
    clockid_t clock;
    struct timespec used = {0};
    if (clock_getcpuclockid(pid, &clock) == 0)
        clock_gettime(clock, &used);
    return used.tv_sec * G_USEC_PER_SEC + used.tv_nsec / 1000;
}

void process_await_quiet(pid_t pid, unsigned timeout_ms)
{
    for (unsigned waited_ms = 0; waited_ms < timeout_ms; waited_ms += QUIET_SAMPLE_MS) {
        int64_t before_us = cpu_time_us(pid);
        g_usleep(QUIET_SAMPLE_MS * 1000);
        if (cpu_time_us(pid) - before_us < QUIET_CPU_US)
            return;
    }
}

void process_kill(int pidfd)
{
    siginfo_t status;
    if (pidfd_send_signal(pidfd, SIGKILL, NULL, 0) == 0)
        process_await_exit(pidfd, -1);
    waitid(P_PIDFD, pidfd, &status, WEXITED | WNOHANG);
}

ProcessAccess process_access_begin(pid_t pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d", pid);
    struct stat status;
    if (geteuid() != 0 || stat(path, &status) < 0 || status.st_uid == 0)
        return false;
    setfsgid(status.st_gid);
    setfsuid(status.st_uid);
    return true;
}

void process_access_end(const ProcessAccess *access)
{
    if (!*access)
        return;
    setfsuid(geteuid());
    setfsgid(getegid());
    prctl(PR_SET_DUMPABLE, 1); /* which any change of user clears */
}

/* The process could have given another's file that name for a while, by a hard link. */
static bool has_only_name(int fd, const char *ending)
{
    g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", fd);
    g_autofree char *path = g_file_read_link(link, NULL);
    struct stat status;
    if (!path || fstat(fd, &status) < 0 || status.st_nlink > 1)
        return false;
    g_autofree char *expected = g_strconcat(ending, status.st_nlink ? "" : " (deleted)", NULL);
    return g_str_has_suffix(path, expected);
}

int process_open_file(pid_t pid, const char *ending, GError **error)
{
    g_autofree char *folder = g_strdup_printf("/proc/%d/fd", pid);
    g_auto(ProcessAccess) access = process_access_begin(pid);
    g_auto(GStrv) numbers = directory_read(folder, error);
    if (!numbers)
        return -1;
    for (char **number = numbers; *number; number++) {
        g_autofree char *link = g_build_filename(folder, *number, NULL);
        auto_fd int fd = open(link, O_PATH | O_CLOEXEC);
        if (fd < 0 && errno != ENOENT) {
            fail_errno(error, "cannot open %s", link);
            return -1;
        }
        if (fd >= 0 && has_only_name(fd, ending))
            return g_steal_fd(&fd);
    }
    fail(error, TINE_ERROR_FILE_MISSING, "%s has been deleted", ending);
    return -1;
}

/* By pid. Pages that are never touched cost nothing, and kill() must take no lock. */
static atomic_bool protected_pids[PID_LIMIT];

void process_protect_from_libvirt(pid_t pid, bool is_protected)
{
    if (pid > 0 && pid < PID_LIMIT)
        protected_pids[pid] = is_protected;
}

/* Overrides libc's kill(), for libvirt's sake, in two ways. A protected process cannot be
 * signalled. And a zombie counts as gone: libvirt waits for a QEMU to exit by polling kill(pid, 0),
 * and an earlier engine's QEMUs are children of init. Where init never reaps, as in many
 * containers, each would hold up every VM's events for half a minute. */
int kill(pid_t pid, int number) /* NOLINT(readability-inconsistent-declaration-parameter-name) */
{
    if (number != 0 && number != SIGCONT && pid > 0 && pid < PID_LIMIT && protected_pids[pid]) {
        errno = ESRCH;
        return -1;
    }
    if (syscall(SYS_kill, pid, number) < 0)
        return -1;
    auto_fd int pidfd = number == 0 && pid > 0 ? process_open(pid) : -1;
    if (pidfd < 0 || process_is_alive(pidfd))
        return 0;
    errno = ESRCH;
    return -1;
}

static int child_exited_fd = -1;

static void on_sigchld(int number)
{
    int saved = errno;
    eventfd_write(child_exited_fd, 1);
    errno = saved;
}

/* Linux hands orphans to the main thread, so __WNOTHREAD leaves alone the children that other
 * threads, and libvirt on them, have started and will wait for. */
static gboolean reap(int fd, GIOCondition condition, void *data)
{
    eventfd_t count;
    eventfd_read(fd, &count);
    while (waitpid(-1, NULL, WNOHANG | __WNOTHREAD) > 0)
        continue;
    return G_SOURCE_CONTINUE;
}

GSource *process_reap_orphans(GMainContext *loop)
{
    if (child_exited_fd < 0)
        child_exited_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct sigaction action = {.sa_handler = on_sigchld, .sa_flags = SA_RESTART | SA_NOCLDSTOP};
    sigaction(SIGCHLD, &action, NULL);
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    GSource *source = g_unix_fd_source_new(child_exited_fd, G_IO_IN);
    g_source_set_callback(source, G_SOURCE_FUNC(reap), NULL, NULL);
    g_source_attach(source, loop);
    return source;
}
