/* A tool gets a session of its own, so one signal reaches all that it started. */
#include "images/programs/tool.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "cow-store/base/scope.h"
#include "cow-store/base/text.h"

enum {
    POLL_INTERVAL_MS = 100,
    GRACE_US = 20 * G_USEC_PER_SEC,
    ORPHANS_US = 2 * G_USEC_PER_SEC,
    RECHECK_US = 2000,
    LINE_MAX_BYTES = 4096,
};

typedef struct {
    const Tool *tool;
    pid_t parent;
    pid_t pid;
    char line[LINE_MAX_BYTES]; /* the one being read; the rest of a longer one is dropped */
    size_t line_length;
    char cause[LINE_MAX_BYTES]; /* the line that an error will quote */
    bool cause_is_error;
} Run;

static int stop_signal(const Tool *tool)
{
    return tool->cleans_up ? SIGTERM : SIGKILL;
}

/* Between fork and exec. */
static void prepare_child(void *data)
{
    const Run *run = data;
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setsid();
    prctl(PR_SET_PDEATHSIG, stop_signal(run->tool));
    if (getppid() != run->parent)
        _exit(EXIT_FAILURE);
}

/* Returns the pipe that carries its output, or -1. */
static int start(Run *run, GError **error)
{
    const Tool *tool = run->tool;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) {
        fail_errno(error, "cannot start %s", tool->name);
        return -1;
    }
    auto_fd int reader = ends[0];
    auto_fd int writer = ends[1];
    g_autoptr(GError) cause = NULL;
    if (!g_spawn_async_with_pipes_and_fds(tool->directory, tool->argv,
                                          (const char *const *)tool->environment,
                                          G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD,
                                          prepare_child, run, tool->input_fd ?: -1, writer, writer,
                                          NULL, NULL, 0, &run->pid, NULL, NULL, NULL, &cause)) {
        fail(error, TINE_ERROR_FAILED, "cannot start %s: %s", tool->name, cause->message);
        return -1;
    }
    return g_steal_fd(&reader);
}

/* apt, dpkg and mmdebstrap name the cause first, and then each layer above says that it failed. */
static bool is_error_line(const char *line)
{
    return g_str_has_prefix(line, "E: ") || g_str_has_prefix(line, "dpkg: error");
}

static void end_line(Run *run)
{
    run->line[run->line_length] = '\0';
    run->line_length = 0;
    const char *line = g_strstrip(run->line);
    if (!*line)
        return;
    if (!run->cause_is_error) {
        g_strlcpy(run->cause, line, sizeof run->cause);
        run->cause_is_error = is_error_line(line);
    }
    if (run->tool->on_line)
        run->tool->on_line(line, run->tool->data);
}

/* Waits briefly for output. False at its end. */
static bool read_output(Run *run, int fd)
{
    if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, POLL_INTERVAL_MS) <= 0)
        return true;
    char buffer[4096];
    ssize_t size = read(fd, buffer, sizeof buffer);
    for (ssize_t i = 0; i < size; i++) {
        if (buffer[i] == '\n' || buffer[i] == '\r')
            end_line(run);
        else if (run->line_length < sizeof run->line - 1)
            run->line[run->line_length++] = g_ascii_iscntrl(buffer[i]) ? ' ' : buffer[i];
    }
    return size > 0 || (size < 0 && errno == EINTR);
}

/* Does not reap, so the id still names our process group. */
static bool has_exited(pid_t pid)
{
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) < 0 || info.si_pid != 0;
}

/* Reads until the tool has exited and its output has ended, or the time allowed for that is up. */
static void follow(Run *run, int fd, Task *task)
{
    int64_t deadline = INT64_MAX;
    for (bool open = true; g_get_monotonic_time() < deadline;) {
        bool exited = has_exited(run->pid);
        if (exited && !open)
            break;
        if (deadline == INT64_MAX && (exited || !task_check(task, NULL))) {
            kill(-run->pid, exited ? SIGKILL : stop_signal(run->tool));
            deadline = g_get_monotonic_time() + GRACE_US;
        }
        if (open)
            open = read_output(run, fd);
        else
            g_usleep(RECHECK_US);
    }
    end_line(run);
}

/* Killed processes take a moment to go. The wait is bounded, since a container's init may never
 * reap them. */
static void wait_for_orphans(pid_t group)
{
    int64_t deadline = g_get_monotonic_time() + ORPHANS_US;
    while (kill(-group, 0) == 0 && g_get_monotonic_time() < deadline)
        g_usleep(RECHECK_US);
}

static bool check_status(const Run *run, int status, GError **error)
{
    const char *name = run->tool->name;
    if (WIFSIGNALED(status))
        return fail(error, TINE_ERROR_FAILED, "%s was ended by signal %d (%s)", name,
                    WTERMSIG(status), g_strsignal(WTERMSIG(status)));
    if (WEXITSTATUS(status) == 0)
        return true;
    if (!*run->cause)
        return fail(error, TINE_ERROR_FAILED, "%s failed with status %d", name,
                    WEXITSTATUS(status));
    g_autofree char *cause = text_escape(run->cause, strlen(run->cause));
    bool full = strstr(cause, "No space left on device");
    return fail(error, full ? TINE_ERROR_EXHAUSTED : TINE_ERROR_FAILED, "%s failed: %s", name,
                cause);
}

bool tool_run(const Tool *tool, Task *task, GError **error)
{
    if (!task_check(task, error))
        return false;
    Run run = {.tool = tool, .parent = getpid()};
    auto_fd int output = start(&run, error);
    if (output < 0)
        return false;
    follow(&run, output, task);
    kill(-run.pid, SIGKILL);
    int status;
    if (TEMP_FAILURE_RETRY(waitpid(run.pid, &status, 0)) < 0)
        return fail_errno(error, "cannot wait for %s", tool->name);
    wait_for_orphans(run.pid);
    return task_check(task, error) && check_status(&run, status, error);
}
