/* The child is made by clone3(), which alone can start it inside a cgroup; moving it there would
 * wait for an RCU grace period. The C library knows nothing of that child, so it must not allocate
 * or lock, and it changes its ids by bare system calls. */
#include "guest-agent/process/spawn.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "guest-agent/core/scope.h"
#include "guest-agent/core/text-file.h"
#include "guest-agent/process/cgroup.h"
#include "guest-agent/process/environment.h"

enum {
    STATUS_CANNOT_RUN = 126,
    STATUS_NOT_FOUND = 127,
    REPORT_FD = 3,
};

/* As systemd gives its services. */
static const struct rlimit descriptor_limit = {1024, 512 * 1024};

/* The other descriptors go at once, since entering the folder may block for long. */
static bool child_take_descriptors(const Spawn *plan, int *report)
{
    for (int fd = 0; fd < 3; fd++)
        if (dup2(plan->fds[fd], fd) < 0)
            return false;
    if (*report >= 0 && *report != REPORT_FD)
        *report = dup3(*report, REPORT_FD, O_CLOEXEC);
    return close_range(*report < 0 ? REPORT_FD : REPORT_FD + 1, ~0U, 0) == 0;
}

static bool child_become(const User *user)
{
    return syscall(SYS_setgroups, user->group_count, user->groups) == 0 &&
           syscall(SYS_setgid, user->gid) == 0 && syscall(SYS_setuid, user->uid) == 0;
}

static bool child_set_up(const Spawn *plan, int *report, Failure *failure)
{
    text_file_set("/proc/self/oom_score_adj", "0");
    if (setsid() < 0 || !child_take_descriptors(plan, report) ||
        (plan->terminal && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0) || chdir("/") < 0)
        return failure_from_errno(failure, "cannot set up the process");
    setrlimit(RLIMIT_NOFILE, &descriptor_limit);

    if (plan->user && !child_become(plan->user))
        return failure_from_errno(failure, "cannot become the user '%s'", plan->user->name);
    if (plan->user && chdir(plan->user->home) < 0)
        errno = 0; /* a user without a home starts in / */
    if (plan->directory && chdir(plan->directory) < 0)
        return failure_from_errno(failure, "cannot enter the folder '%s'", plan->directory);

    /* systemd's services, and so a keeper that the standby started, ignore SIGPIPE. */
    signal(SIGPIPE, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    return true;
}

static _Noreturn void child_run(const Spawn *plan)
{
    Failure failure;
    int report = plan->report;
    if (!child_set_up(plan, &report, &failure)) {
        descriptor_write(report, &failure, sizeof failure);
        _exit(STATUS_CANNOT_RUN);
    }
    environ = (char **)plan->environment;
    execvp(plan->program, plan->arguments);

    int status = errno == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
    if (status == STATUS_NOT_FOUND)
        failure_set(&failure, 0, "tine: %.512s: command not found\n", plan->program);
    else
        failure_set(&failure, 0, "tine: cannot run %.512s: %s\n", plan->program,
                    strerrordesc_np(errno));
    descriptor_write(STDERR_FILENO, failure.message, strlen(failure.message));
    _exit(status);
}

int spawn(const Spawn *plan, pid_t *pid, Failure *failure)
{
    scoped_fd cgroup = cgroup_open(plan->cgroup, failure);
    if (cgroup < 0)
        return -1;
    int pidfd = -1;
    struct clone_args arguments = {
        .flags = CLONE_PIDFD | CLONE_INTO_CGROUP,
        .pidfd = (uintptr_t)&pidfd,
        .exit_signal = SIGCHLD,
        .cgroup = cgroup,
    };
    /* The child must not write to `*pid`, which may lie in a shared process record. */
    pid_t child = (pid_t)syscall(SYS_clone3, &arguments, sizeof arguments);
    if (child == 0)
        child_run(plan);
    if (child < 0) {
        failure_from_errno(failure, "the VM cannot start another process");
        return -1;
    }
    *pid = child;
    return pidfd;
}

bool program_run(char *const *arguments, int output, int timeout_ms)
{
    char *const environment[] = {"PATH=" ENVIRONMENT_PATH, "HOME=/root", NULL};
    scoped_fd nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    const Spawn plan = {
        .program = arguments[0],
        .arguments = arguments,
        .environment = environment,
        .fds = {nothing, output, output},
        .cgroup = CGROUP_HELPERS,
        .report = -1,
    };
    pid_t pid;
    Failure failure;
    scoped_fd pidfd = spawn(&plan, &pid, &failure);
    if (pidfd < 0) {
        failure_log(&failure);
        return false;
    }
    if (poll(&(struct pollfd){.fd = pidfd, .events = POLLIN}, 1, timeout_ms) <= 0) {
        kill(pid, SIGKILL);
        kill(-pid, SIGKILL);
    }
    int status;
    return waitpid(pid, &status, 0) == pid && status == 0;
}

bool program_prints(char *const *arguments, const char *const *answers, int timeout_ms)
{
    scoped_fd output = memfd_create("output", MFD_CLOEXEC);
    program_run(arguments, output, timeout_ms);
    char printed[256] = "";
    if (pread(output, printed, sizeof printed - 1, 0) <= 0)
        return false;
    while (*answers && !strstr(printed, *answers))
        answers++;
    return *answers != NULL;
}
