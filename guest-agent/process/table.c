#include "guest-agent/process/table.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>

#include "guest-agent/core/clock.h"
#include "guest-agent/core/scope.h"
#include "guest-agent/files/ownership.h"
#include "guest-agent/process/cgroup.h"
#include "guest-agent/process/environment.h"

#define STARTED_MARK "started"

enum {
    /* Of finished processes, those that ended last are kept up to both of these. */
    FINISHED_COUNT_MAX = 256,
    FINISHED_OUTPUT_BYTES_MAX = 16 * 1024 * 1024,
    /* Pruning waits, to stay off the path of a reply. */
    PRUNE_DELAY_MS = 250,
};

typedef struct {
    Process *process;
    uint64_t finish_order; /* 0 until it is first seen finished */
} Slot;

/* In the order of their starts. */
static Slot slots[RECORDS_MAX];
static size_t count;

static void table_note_finished(void)
{
    static uint64_t last_order;
    for (size_t i = 0; i < count; i++)
        if (!slots[i].finish_order && process_is_finished(slots[i].process))
            slots[i].finish_order = ++last_order;
}

static int compare_latest_finished_first(const void *first, const void *second)
{
    return (*(Slot *const *)first)->finish_order > (*(Slot *const *)second)->finish_order ? -1 : 1;
}

static void table_free_surplus(void)
{
    Slot *finished[RECORDS_MAX];
    size_t finished_count = 0;
    for (size_t i = 0; i < count; i++)
        if (process_is_finished(slots[i].process))
            finished[finished_count++] = &slots[i];
    qsort(finished, finished_count, sizeof(Slot *), compare_latest_finished_first);

    uint64_t bytes = 0;
    for (size_t i = 0, kept = 0; i < finished_count; i++) {
        Process *process = finished[i]->process;
        bytes += process_output_end(process) - process_output_start(process);
        if (process_state(process) == PROCESS_FAILED || ++kept > FINISHED_COUNT_MAX ||
            bytes > FINISHED_OUTPUT_BYTES_MAX) {
            process_free(process);
            finished[i]->process = NULL;
        }
    }
}

static void table_prune(void *data)
{
    table_note_finished();
    table_free_surplus();
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (slots[i].process)
            slots[kept++] = slots[i];
    count = kept;
    cgroups_sweep();
}

static void table_prune_later(void *data)
{
    static Job pruning = {.run = table_prune};
    table_note_finished();
    job_wake_at(&pruning, clock_uptime_ms() + PRUNE_DELAY_MS);
}

static Job on_end = {.run = table_prune_later};

static int compare_ages(const void *first, const void *second)
{
    const Slot *a = first, *b = second;
    return process_id(a->process) < process_id(b->process) ? -1 : 1;
}

void table_load(void)
{
    for (unsigned i = 0; i < RECORDS_MAX; i++) {
        if (!records_at(i)->id)
            continue;
        Failure failure;
        Process *process = process_adopt(records_at(i), &on_end, &failure);
        if (process)
            slots[count++] = (Slot){process, 0};
        else
            failure_log(&failure);
    }
    qsort(slots, count, sizeof *slots, compare_ages);
}

Process *table_start(const Agent__Start *start, Failure *failure)
{
    if (count == RECORDS_MAX)
        table_prune(NULL);
    ProcessRecord *record = records_find_free();
    if (!record) {
        failure_set(failure, AGENT__CODE__CODE_EXHAUSTED,
                    "the VM has too many commands running (it keeps track of %d)", RECORDS_MAX);
        return NULL;
    }
    Process *process = process_start(start, record, &on_end, failure);
    if (process)
        slots[count++] = (Slot){process, 0};
    return process;
}

Process *table_find(uint64_t id, Failure *failure)
{
    for (size_t i = 0; i < count; i++)
        if (process_id(slots[i].process) == id && process_state(slots[i].process) != PROCESS_FAILED)
            return slots[i].process;
    failure_set(failure, AGENT__CODE__CODE_NOT_FOUND, "the VM has no process %" PRIu64, id);
    return NULL;
}

Process *table_at(size_t index)
{
    return index < count ? slots[index].process : NULL;
}

/* The image's ENTRYPOINT and CMD */

bool entrypoint_exists(void)
{
    return config_get()->n_entrypoint + config_get()->n_command > 0;
}

bool entrypoint_is_due(void)
{
    return access(STARTED_MARK, F_OK) < 0;
}

static bool entrypoint_start(const Agent__Config *config, Failure *failure)
{
    Agent__Start start = AGENT__START__INIT;
    scoped_memory char **command =
        allocated(calloc(config->n_entrypoint + config->n_command + 1, sizeof *command));
    for (size_t i = 0; i < config->n_entrypoint; i++)
        command[start.n_command++] = config->entrypoint[i];
    for (size_t i = 0; i < config->n_command; i++)
        command[start.n_command++] = config->command[i];
    start.command = command;
    start.directory = *config->directory ? "" : "/";
    return start.n_command == 0 || table_start(&start, failure);
}

static void entrypoint_run(void *data)
{
    scoped_fd mark = open(STARTED_MARK, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (mark < 0)
        return;
    const Agent__Config *config = config_get();
    Failure failure;
    if (*config->directory && !folder_make_all(path_from_text(config->directory), NULL)) {
        failure_from_errno(&failure, "cannot make the image's folder '%s'", config->directory);
        failure_log(&failure);
    }
    if (!entrypoint_start(config, &failure))
        failure_log(&failure);
}

Job entrypoint_job = {.run = entrypoint_run};
