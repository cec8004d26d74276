/* How processes outlive the agent.
 *
 * The keeper and the agent share one table of descriptors, and the keeper adopts orphans. So when
 * the agent ends, its pipes and terminals stay open and its children become the keeper's, which
 * notes their statuses in the ledger. When either of the two ends, the other runs the program in
 * the home afresh as a keeper. That closes every descriptor but those of the processes, and it is
 * also all there is to replacing the agent. */
#include "guest-agent/life/keeper.h"

#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "guest-agent/core/clock.h"
#include "guest-agent/core/home.h"
#include "guest-agent/core/loop.h"
#include "guest-agent/core/scope.h"
#include "guest-agent/core/text-file.h"
#include "guest-agent/process/cgroup.h"
#include "guest-agent/process/ledger.h"

enum {
    DESCRIPTORS_MAX = 1024 * 1024,
    /* The least time from one start of the agent to the next. */
    RESTART_MS = 100,
};

static int keeper_pidfd = -1;

static _Noreturn void keeper_exec(void)
{
    /* systemd's shutdown spares a program whose name begins with '@'. */
    char *const arguments[] = {"@tine", "keep", NULL};
    char *const environment[] = {NULL};
    for (;;) {
        execve(HOME_PROGRAM, arguments, environment);
        warn("cannot start again");
        clock_sleep_ms(10L * RESTART_MS);
    }
}

static void descriptor_redirect(int fd, const char *path)
{
    scoped_fd opened = open(path, O_RDWR | O_CLOEXEC);
    if (opened >= 0)
        dup2(opened, fd);
}

void keeper_begin(void)
{
    int lock = open(KEEPER_LOCK, O_RDONLY | O_CREAT, 0600);
    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        err(1, "cannot lock " HOME_PATH "/" KEEPER_LOCK);

    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setsid();
    cgroup_adopt_agent(getpid());
    text_file_set("/proc/self/oom_score_adj", "-1000");
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTORS_MAX, DESCRIPTORS_MAX});
    descriptor_redirect(STDIN_FILENO, "/dev/null");
    descriptor_redirect(STDOUT_FILENO, "/dev/null");
    descriptor_redirect(STDERR_FILENO, "/dev/kmsg");

    ledger_open();
    ledger_forget_descriptors();
    keeper_exec();
}

/* Returns when the agent has ended. A status is noted before its process is reaped, so that it is
 * always to be found in one place or the other. */
static void keeper_reap(pid_t agent)
{
    for (;;) {
        siginfo_t child;
        if (waitid(P_ALL, 0, &child, WEXITED | WNOWAIT) < 0)
            return;
        ledger_note_exit(&child);
        waitpid(child.si_pid, NULL, 0);
        if (child.si_pid == agent)
            return;
    }
}

void keeper_run(void (*serve)(void))
{
    prctl(PR_SET_NAME, "tine-keeper");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    ledger_open();
    keeper_pidfd = pidfd_open(getpid(), 0);

    int64_t earliest_restart_ms = clock_uptime_ms() + RESTART_MS;
    pid_t agent = (pid_t)syscall(SYS_clone, CLONE_FILES | SIGCHLD, NULL, NULL, NULL, 0);
    if (agent == 0) {
        prctl(PR_SET_NAME, "tine-agent");
        serve();
    }
    if (agent > 0)
        keeper_reap(agent);
    if (clock_uptime_ms() < earliest_restart_ms)
        clock_sleep_ms(RESTART_MS);
    keeper_exec();
}

static void keeper_check(void *data)
{
    if (poll(&(struct pollfd){.fd = keeper_pidfd, .events = POLLIN}, 1, 0) > 0)
        keeper_exec();
}

void keeper_watch(void)
{
    static Job job = {.run = keeper_check};
    job_watch(&job, keeper_pidfd);
}
