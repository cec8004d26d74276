#include "guest-agent/process/records.h"

#include <err.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "guest-agent/core/scope.h"
#include "guest-agent/core/text-file.h"

/* The agent that replaces this one opens it by this name. */
#define RECORDS_FILE "ledger"

enum {
    /* For a process that init reaped, after the keeper was killed. */
    STATUS_LOST = 255,
    STATUS_SIGNALLED = 128,
    /* In /proc/PID/stat, counted from the state, which is the first after the name. */
    EXIT_CODE_FIELD = 49,
};

static struct {
    uint64_t last_id;
    uint8_t spare[56];
    ProcessRecord records[RECORDS_MAX];
} * file;

void records_open(void)
{
    scoped_fd fd = open(RECORDS_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 || ftruncate(fd, sizeof *file) < 0)
        err(1, "cannot open the process records");
    file = mmap(NULL, sizeof *file, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (file == MAP_FAILED)
        err(1, "cannot map the process records");
}

ProcessRecord *records_at(unsigned index)
{
    return &file->records[index];
}

uint64_t records_next_id(void)
{
    return ++file->last_id;
}

ProcessRecord *records_find_free(void)
{
    for (unsigned i = 0; i < RECORDS_MAX; i++)
        if (!file->records[i].id)
            return &file->records[i];
    return NULL;
}

void records_note_exit(const siginfo_t *child)
{
    for (unsigned i = 0; i < RECORDS_MAX; i++) {
        ProcessRecord *record = &file->records[i];
        if (record->id && record->pid == child->si_pid && !record->exited) {
            record->wait_status = child->si_code == CLD_EXITED ? W_EXITCODE(child->si_status, 0)
                                                               : W_EXITCODE(0, child->si_status);
            record->exited = true;
            return;
        }
    }
}

void records_forget_descriptors(void)
{
    for (unsigned i = 0; i < RECORDS_MAX; i++)
        for (size_t j = 0; file->records[i].id && j < LENGTH(file->records[i].fds); j++)
            file->records[i].fds[j] = -1;
}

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

void record_collect_status(ProcessRecord *record)
{
    siginfo_t child = {0};
    if (!record->exited && waitid(P_PID, record->pid, &child, WEXITED | WNOHANG | WNOWAIT) == 0 &&
        child.si_pid) {
        records_note_exit(&child);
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

Agent__Exit record_describe_exit(const ProcessRecord *record)
{
    Agent__Exit exit = AGENT__EXIT__INIT;
    int status = record->wait_status;
    exit.signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    exit.status = exit.signal ? STATUS_SIGNALLED + exit.signal : WEXITSTATUS(status);
    exit.timed_out = record->timed_out;
    return exit;
}
