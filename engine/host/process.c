#include "engine/host/process.h"

#include <glib-unix.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "cow-store/base/scope.h"

enum {
    QUIET_SAMPLE_MS = 500,
    QUIET_CPU_US = 15 * 1000,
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

/* This takes libc's place for libvirt, which waits for a QEMU's end by asking whether it can still
 * be signalled. The QEMUs of an earlier engine belong to init, and where that never reaps, as in
 * many containers, each would hold up every VM's events for half a minute. So a zombie is gone. */
int kill(pid_t pid, int number) /* NOLINT(readability-inconsistent-declaration-parameter-name) */
{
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
