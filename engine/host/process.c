#include "engine/host/process.h"

#include <glib-unix.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>

int process_open(pid_t pid)
{
    return pidfd_open(pid, 0);
}

static bool await_exit(int pidfd, int timeout_ms)
{
    struct pollfd watch = {.fd = pidfd, .events = POLLIN};
    return TEMP_FAILURE_RETRY(poll(&watch, 1, timeout_ms)) > 0;
}

bool process_is_alive(int pidfd)
{
    return !await_exit(pidfd, 0);
}

void process_kill(int pidfd)
{
    siginfo_t status;
    if (pidfd_send_signal(pidfd, SIGKILL, NULL, 0) == 0)
        await_exit(pidfd, -1);
    waitid(P_PIDFD, pidfd, &status, WEXITED | WNOHANG);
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
