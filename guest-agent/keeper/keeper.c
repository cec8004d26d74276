/* How processes outlive the agent.
 *
 * The keeper and the agent share one table of descriptors, and the keeper adopts orphans. So when
 * the agent ends, its pipes and terminals stay open and its children become the keeper's, which
 * notes their statuses in the process records. When either of the two ends, the other execs the
 * program in the home as a new keeper. That closes every descriptor but those of the processes. So
 * to replace the agent, it is enough to put a new program there and exit. */
#include "guest-agent/keeper/keeper.h"

#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "guest-agent/core/clock.h"
#include "guest-agent/core/home.h"
#include "guest-agent/core/loop.h"
#include "guest-agent/core/scope.h"
#include "guest-agent/core/server.h"
#include "guest-agent/core/text-file.h"
#include "guest-agent/files/ownership.h"
#include "guest-agent/process/cgroup.h"
#include "guest-agent/process/records.h"
#include "guest-agent/process/spawn.h"

#define UNITS "/run/systemd/system"
#define UNIT "tine-standby.service"

enum {
    DESCRIPTORS_MAX = 1024 * 1024,
    /* The least time from one start of the agent to the next. */
    RESTART_MS = 100,
    PROGRAM_BYTES_MAX = 64 * 1024 * 1024,
    CHECK_TIMEOUT_MS = 10 * 1000,
};

/* The keeper */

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

    records_open();
    records_forget_descriptors();
    keeper_exec();
}

/* Returns when the agent has ended. A status is noted before its process is reaped, so that it is
 * always either in the record or in the zombie. */
static void keeper_reap(pid_t agent)
{
    for (;;) {
        siginfo_t child;
        if (waitid(P_ALL, 0, &child, WEXITED | WNOWAIT) < 0)
            return;
        records_note_exit(&child);
        waitpid(child.si_pid, NULL, 0);
        if (child.si_pid == agent)
            return;
    }
}

void keeper_run(void (*serve)(void))
{
    prctl(PR_SET_NAME, "tine-keeper");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    records_open();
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

/* The standby */

static const char unit[] = "[Unit]\n"
                           "Description=Standby for Tine's agent\n"
                           "DefaultDependencies=no\n"
                           "IgnoreOnIsolate=yes\n"
                           "StartLimitIntervalSec=0\n"
                           "[Service]\n"
                           "WorkingDirectory=" HOME_PATH "\n"
                           "ExecStart=" HOME_PATH "/" HOME_PROGRAM " standby\n"
                           "Restart=always\n"
                           "KillMode=process\n"
                           "OOMScoreAdjust=-1000\n";

bool standby_install(Failure *failure)
{
    if (!folder_make_all(path_from_text(UNITS "/sysinit.target.wants"), NULL) ||
        !text_file_write(HOME_SYSTEMD_MARK, "") || !text_file_write(UNITS "/" UNIT, unit) ||
        symlink("../" UNIT, UNITS "/sysinit.target.wants/" UNIT) < 0)
        return failure_from_errno(failure, "cannot install " UNIT);
    return true;
}

void standby_run(void)
{
    prctl(PR_SET_NAME, "tine-standby");
    int lock = open(KEEPER_LOCK, O_RDONLY | O_CLOEXEC);
    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        err(1, "cannot wait for " HOME_PATH "/" KEEPER_LOCK);
    close(lock);

    /* The keeper must not be the service's main process, which systemd would stop at shutdown. */
    pid_t keeper = fork();
    if (keeper == 0)
        keeper_begin();
    _exit(keeper < 0);
}

/* Replacing the agent */

static bool program_receive(Worker *worker, int fd, Failure *failure)
{
    for (size_t total = 0; total <= PROGRAM_BYTES_MAX;) {
        const Agent__Data *chunk;
        if (!worker_receive(worker, &agent__data__descriptor, (const void **)&chunk, failure))
            return false;
        if (!chunk)
            return true;
        if (!descriptor_write(fd, chunk->data.data, chunk->data.len))
            return failure_from_errno(failure, "cannot store the new agent");
        total += chunk->data.len;
    }
    return failure_set(failure, AGENT__CODE__CODE_EXHAUSTED, "the new agent is too large");
}

static bool program_install(const char *name, Failure *failure)
{
    char path[64];
    snprintf(path, sizeof path, HOME_PATH "/%s", name);
    char *const check[] = {path, "accepts", HOME_FORMAT, NULL};
    static const char *const accepted[] = {"accepted\n", NULL};
    if (!program_prints(check, accepted, CHECK_TIMEOUT_MS))
        return failure_set(failure, AGENT__CODE__CODE_INVALID,
                           "the new agent does not run here, or cannot take over from this one");
    if (rename(name, HOME_PROGRAM) < 0)
        return failure_from_errno(failure, "cannot install the new agent");
    return true;
}

static void agent_exit(void *data)
{
    server_exit_when_flushed();
}

bool replace_work(Worker *worker, const Agent__Request *request, Failure *failure)
{
    char name[] = "candidate-XXXXXX";
    scoped_fd fd = mkostemp(name, O_CLOEXEC);
    if (fd < 0 || fchmod(fd, 0700) < 0)
        return failure_from_errno(failure, "cannot store the new agent");
    bool received = program_receive(worker, fd, failure);
    descriptor_close(&fd);
    if (!received || !program_install(name, failure)) {
        unlink(name);
        return false;
    }

    static Job exiting = {.run = agent_exit};
    worker_wake_on_finish(worker, &exiting);
    return worker_send(worker, &empty_message.base, failure);
}
