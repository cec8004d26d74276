/* A process has ended when its command has exited and what was in its pipes at that moment has been
 * read. The pipes are read on until they close, for the sake of children in the background. */
#include "guest-agent/process/process.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/pidfd.h>
#include <sys/wait.h>

#include "guest-agent/core/clock.h"
#include "guest-agent/core/scope.h"
#include "guest-agent/core/stream.h"
#include "guest-agent/process/cgroup.h"
#include "guest-agent/process/environment.h"
#include "guest-agent/process/spawn.h"
#include "guest-agent/process/standard-io.h"

enum {
    /* More than a terminal buffers. FIONREAD gives the exact amount only for a pipe. */
    TERMINAL_BUFFER_BYTES = 128 * 1024,
    /* A terminal has no lasting end of input, so its EOF character is sent repeatedly. */
    TERMINAL_EOF_INTERVAL_MS = 200,
};

struct Process {
    uint64_t id;
    ProcessRecord *record;
    Log *log;
    Job job;
    Job *on_end;
    LIST_HEAD(, Observer) observers;

    int report; /* a pipe that carries a Failure, until the child is set up */
    Failure *failure;
    int pidfd;        /* until it has exited */
    size_t unread[3]; /* bytes that were in its pipes at the exit */
    bool out_of_room;
    bool stderr_first;
    int64_t next_eof_ms;
};

ProcessState process_state(const Process *process)
{
    if (process->report >= 0)
        return PROCESS_STARTING;
    if (process->failure)
        return PROCESS_FAILED;
    if (process->pidfd >= 0 || process->unread[STDOUT_FILENO] || process->unread[STDERR_FILENO])
        return PROCESS_RUNNING;
    return PROCESS_ENDED;
}

static void process_check_report(Process *process)
{
    Failure failure;
    ssize_t size = read(process->report, &failure, sizeof failure);
    if (size < 0)
        return;
    if (size == sizeof failure)
        process->failure = memcpy(allocated(malloc(sizeof failure)), &failure, sizeof failure);
    job_close_watched(&process->report);
}

static void process_note_exit(Process *process)
{
    ProcessRecord *record = process->record;
    record_collect_status(record);
    job_close_watched(&process->pidfd);
    stdio_close(process->id, record, STDIN_FILENO);
    for (int index = STDOUT_FILENO; index <= STDERR_FILENO; index++) {
        int waiting = 0;
        if (record->fds[index] >= 0 && record->terminal)
            waiting = TERMINAL_BUFFER_BYTES;
        else if (record->fds[index] >= 0)
            ioctl(record->fds[index], FIONREAD, &waiting);
        process->unread[index] = waiting;
    }
    job_wake(process->on_end);
}

static void process_check_timers(Process *process)
{
    ProcessRecord *record = process->record;
    if (record->deadline_uptime_ms && !record->timed_out) {
        record->timed_out = clock_uptime_ms() >= record->deadline_uptime_ms;
        if (record->timed_out)
            process_signal(process, SIGKILL);
        else
            job_wake_at(&process->job, record->deadline_uptime_ms);
    }
    if (record->terminal && record->input != INPUT_OPEN) {
        if (clock_uptime_ms() >= process->next_eof_ms) {
            terminal_send_eof(record->fds[STDOUT_FILENO], record->input == INPUT_CLOSED);
            process->next_eof_ms = clock_uptime_ms() + TERMINAL_EOF_INTERVAL_MS;
        }
        job_wake_at(&process->job, process->next_eof_ms);
    }
}

/* How much output can be read without overwriting what a lossless observer has yet to take. */
static size_t process_room(const Process *process)
{
    size_t room = STREAM_CHUNK_BYTES;
    for (Observer *each = LIST_FIRST(&process->observers); each; each = LIST_NEXT(each, in_process))
        if (each->lossless)
            room = MIN(room, LOG_BYTES - (process->record->output_end - each->offset));
    return room;
}

static void process_read(Process *process, int index)
{
    ProcessRecord *record = process->record;
    if (record->fds[index] < 0)
        return;

    ssize_t size = log_fill(process->log, record->output_end, record->fds[index],
                            process_room(process), index == STDERR_FILENO);
    if (size > 0) {
        record->output_end += size;
        process->unread[index] -= MIN(process->unread[index], (size_t)size);
        job_wake(&process->job);
        return;
    }
    process->unread[index] = 0;
    /* Closing a terminal would hang up on a command that has only redirected its output. */
    bool finished = record->terminal ? errno == EIO && process->pidfd < 0 : size == 0;
    if (finished) {
        stdio_close(process->id, record, index);
        job_wake(process->on_end);
    }
}

/* Stdout goes first, unless it took all the room last time: a flood must not hold stderr up. */
static void process_read_both(Process *process)
{
    process->out_of_room = process_room(process) == 0;
    if (process->out_of_room)
        return;
    int first = process->stderr_first ? STDERR_FILENO : STDOUT_FILENO;
    process_read(process, first);
    process->out_of_room = process_room(process) == 0;
    process->stderr_first = process->out_of_room && first == STDOUT_FILENO;
    if (!process->out_of_room)
        process_read(process, STDOUT_FILENO + STDERR_FILENO - first);
}

static void process_run(void *data)
{
    Process *process = data;
    if (process->report >= 0)
        process_check_report(process);
    if (process->pidfd >= 0) {
        if (poll(&(struct pollfd){.fd = process->pidfd, .events = POLLIN}, 1, 0) > 0)
            process_note_exit(process);
        else
            process_check_timers(process);
    }
    for (Observer *each = LIST_FIRST(&process->observers); each; each = LIST_NEXT(each, in_process))
        job_wake(each->job);

    process_read_both(process);
}

static Process *process_new(uint64_t id, ProcessRecord *record, Job *on_end, Failure *failure)
{
    Log *log = log_open(process_file_name(id, "log").text, failure);
    if (!log)
        return NULL;
    Process *process = allocated(malloc(sizeof *process));
    *process = (Process){
        .id = id,
        .record = record,
        .log = log,
        .job = {process_run, process},
        .on_end = on_end,
        .report = -1,
        .pidfd = -1,
    };
    return process;
}

/* From here on, the descriptors in the record pass to the next agent. */
static void process_watch(Process *process)
{
    for (size_t i = 0; i < LENGTH(process->record->fds); i++) {
        int fd = process->record->fds[i];
        if (fd >= 0) {
            fcntl(fd, F_SETFD, 0);
            job_watch(&process->job, fd);
        }
    }
    if (process->pidfd >= 0)
        job_watch(&process->job, process->pidfd);
}

static void plan_close(Spawn *plan)
{
    for (size_t i = 0; i < LENGTH(plan->fds); i++)
        descriptor_close(&plan->fds[i]);
}

static void record_begin(ProcessRecord *record, const Agent__Start *start)
{
    *record = (ProcessRecord){
        .started_unix_ms = clock_read_ns(CLOCK_REALTIME) / 1000000,
        .fds = {-1, -1, -1},
        .terminal = start->terminal != NULL,
        .input = start->stdin ? INPUT_OPEN : INPUT_NONE,
    };
    if (start->timeout_ms > 0 && start->timeout_ms < INT64_MAX / 2)
        record->deadline_uptime_ms = clock_uptime_ms() + (int64_t)start->timeout_ms;
}

/* NULL for the user's home. */
static char *directory_choose(const char *wanted)
{
    const char *base = *wanted == '/' ? "" : config_get()->directory;
    if (!*base && !*wanted)
        return NULL;
    char *path = allocated(malloc(strlen(base) + strlen(wanted) + 2));
    sprintf(path, "%s%s%s", base, *base && *wanted ? "/" : "", wanted);
    return path;
}

/* Fills `record` but for its id, and keeps the command in `log`. Returns a pidfd, or -1, in which
 * case the descriptors in `record` are still the caller's to close. `report` is as for spawn(). */
static int child_launch(uint64_t id, const Agent__Start *start, ProcessRecord *record, Log *log,
                        int report, Failure *failure)
{
    record_begin(record, start);
    scoped(user_clear) User user = {0};
    const char *name = *start->user ? start->user : config_get()->user;
    if (!user_find(name, USER_PASSWD_FILE, USER_GROUP_FILE, &user, failure))
        return -1;
    scoped(environment_free) char **environment = environment_new(start, &user, failure);
    if (!environment)
        return -1;

    scoped_memory char **arguments = allocated(calloc(start->n_command + 2, sizeof *arguments));
    char login_name[NAME_MAX];
    if (start->n_command > 0) {
        memcpy(arguments, start->command, start->n_command * sizeof *arguments);
        log_set_command(log, arguments, start->n_command);
    } else {
        snprintf(login_name, sizeof login_name, "-%s", basename(user.shell));
        arguments[0] = login_name;
        log_set_command(log, &user.shell, 1);
    }

    scoped_memory char *directory = directory_choose(start->directory);
    scoped(plan_close) Spawn plan = {
        .program = start->n_command > 0 ? arguments[0] : user.shell,
        .arguments = arguments,
        .environment = environment,
        .user = &user,
        .directory = directory,
        .fds = {-1, -1, -1},
        .terminal = record->terminal,
        .cgroup = id,
        .report = report,
    };
    if (!stdio_open(id, start, &user, record, plan.fds, failure))
        return -1;
    return spawn(&plan, &record->pid, failure);
}

Process *process_start(const Agent__Start *start, ProcessRecord *record, Job *on_end,
                       Failure *failure)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0) {
        failure_from_errno(failure, "cannot make a pipe");
        return NULL;
    }
    scoped_fd report_reader = ends[0];
    scoped_fd report_writer = ends[1];
    Process *process = process_new(records_next_id(), record, on_end, failure);
    if (!process)
        return NULL;
    process->pidfd = child_launch(process->id, start, record, process->log, report_writer, failure);
    if (process->pidfd < 0) {
        process_free(process);
        return NULL;
    }

    process_watch(process);
    record->id = process->id;
    process->report = descriptor_take(&report_reader);
    job_watch(&process->job, process->report);
    return process;
}

Process *process_adopt(ProcessRecord *record, Job *on_end, Failure *failure)
{
    Process *process = process_new(record->id, record, on_end, failure);
    if (!process)
        return NULL;
    stdio_reopen(record);
    if (!record->exited)
        process->pidfd = pidfd_open(record->pid, 0);
    if (process->pidfd < 0)
        process_note_exit(process);
    process_watch(process);
    return process;
}

bool process_is_finished(const Process *process)
{
    return process->report < 0 && process->pidfd < 0 && LIST_EMPTY(&process->observers) &&
           process->record->fds[STDOUT_FILENO] < 0 && process->record->fds[STDERR_FILENO] < 0;
}

void process_free(Process *process)
{
    process->record->id = 0;
    for (int index = 0; index < 3; index++)
        stdio_close(process->id, process->record, index);
    job_forget(&process->job);
    log_close(process->log);
    unlink(process_file_name(process->id, "log").text);
    free(process->failure);
    free(process);
}

const Failure *process_failure(const Process *process)
{
    return process->failure;
}

uint64_t process_id(const Process *process)
{
    return process->id;
}

Log *process_log(const Process *process)
{
    return process->log;
}

uint64_t process_output_start(const Process *process)
{
    return MAX(process->record->output_end, LOG_BYTES) - LOG_BYTES;
}

uint64_t process_output_end(const Process *process)
{
    return process->record->output_end;
}

Agent__Exit process_exit(const Process *process)
{
    return record_describe_exit(process->record);
}

void process_describe(const Process *process, ProcessDescription *description)
{
    Agent__Process *message = &description->message;
    agent__process__init(message);
    message->id = process->id;
    message->pid = process->record->pid;
    message->command = log_command(process->log, &message->n_command);
    message->started_unix_ms = process->record->started_unix_ms;
    message->output_start = process_output_start(process);
    message->output_end = process_output_end(process);
    message->terminal = process->record->terminal;
    if (process_state(process) == PROCESS_ENDED) {
        description->exit = process_exit(process);
        message->exit = &description->exit;
    }
}

void process_signal(Process *process, int signal)
{
    cgroup_signal(process->id, signal);
    /* A login through PAM moves to a cgroup of systemd's, but mostly keeps its process group. */
    if (signal == SIGKILL && process->pidfd >= 0 && !process->record->exited)
        kill(-process->record->pid, SIGKILL);
}

bool process_write_input(Process *process, ProtobufCBinaryData *rest)
{
    const ProcessRecord *record = process->record;
    int fd = record->fds[record->terminal ? STDOUT_FILENO : STDIN_FILENO];
    if (record->input == INPUT_OPEN && !bytes_drain(rest, fd) && errno == EAGAIN)
        return false;
    rest->len = 0;
    return true;
}

void process_close_input(Process *process)
{
    if (process->record->input != INPUT_OPEN)
        return;
    process->record->input = INPUT_CLOSED;
    stdio_close(process->id, process->record, STDIN_FILENO);
    job_wake(&process->job);
}

void process_resize(Process *process, const Agent__TerminalSize *size)
{
    if (process->record->terminal)
        terminal_resize(process->record->fds[STDOUT_FILENO], size);
}

void process_observe(Process *process, Observer *observer)
{
    LIST_INSERT_HEAD(&process->observers, observer, in_process);
}

void process_unobserve(Process *process, Observer *observer)
{
    LIST_REMOVE(observer, in_process);
    process_note_progress(process);
    job_wake(process->on_end);
}

void process_note_progress(Process *process)
{
    if (process->out_of_room)
        job_wake(&process->job);
}
