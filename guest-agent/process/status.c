#include "guest-agent/process/status.h"

#include <string.h>
#include <sys/wait.h>

#include "guest-agent/core/scope.h"
#include "guest-agent/core/text-file.h"

enum {
    /* For a process that init reaped, after the keeper was killed. */
    STATUS_LOST = 255,
    STATUS_SIGNALLED = 128,
    /* In /proc/PID/stat, counted from the state, which is the first after the name. */
    EXIT_CODE_FIELD = 49,
};

static bool zombie_read_status(pid_t pid, int *status)
{
    char path[32];
    char text[1024];
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    const char *field = text_file_read(path, text, sizeof text) ? strrchr(text, ')') : NULL;
    if (!field || strncmp(field, ") Z", 3) != 0)
        return false;
    for (int i = 0; field && i <= EXIT_CODE_FIELD; i++)
        field = strchr(field + 1, ' ');
    if (field)
        *status = (int)strtol(field, NULL, 10);
    return field != NULL;
}

void status_collect(Record *record)
{
    siginfo_t child = {0};
    if (!record->exited && waitid(P_PID, record->pid, &child, WEXITED | WNOHANG | WNOWAIT) == 0 &&
        child.si_pid) {
        ledger_note_exit(&child);
        waitpid(child.si_pid, NULL, 0);
        return;
    }

    /* An earlier agent's child. The keeper writes its record before it reaps the zombie. */
    int status = W_EXITCODE(STATUS_LOST, 0);
    zombie_read_status(record->pid, &status);
    if (!record->exited) {
        record->wait_status = status;
        record->exited = true;
    }
}

Agent__Exit status_describe(const Record *record)
{
    Agent__Exit exit = AGENT__EXIT__INIT;
    int status = record->wait_status;
    exit.signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    exit.status = exit.signal ? STATUS_SIGNALLED + exit.signal : WEXITSTATUS(status);
    exit.timed_out = record->timed_out;
    return exit;
}
