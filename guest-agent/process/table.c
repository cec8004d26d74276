#include "guest-agent/process/table.h"

#include <inttypes.h>
#include <stdlib.h>

#include "guest-agent/core/clock.h"
#include "guest-agent/process/cgroup.h"

enum {
    /* Of spent processes, the newest are kept up to both of these. */
    SPENT_COUNT_MAX = 256,
    SPENT_OUTPUT_BYTES_MAX = 16 * 1024 * 1024,
    /* Tidying waits, to stay off the path of a reply. */
    TIDY_DELAY_MS = 250,
};

static Process *processes[LEDGER_RECORDS];
static size_t count;

static void table_tidy(void *data)
{
    size_t spent_count = 0;
    uint64_t spent_bytes = 0;
    for (size_t i = count; i-- > 0;) {
        Process *process = processes[i];
        if (!process_is_spent(process))
            continue;
        spent_bytes += process_output_end(process) - process_output_start(process);
        if (process_state(process) == PROCESS_STILLBORN || ++spent_count > SPENT_COUNT_MAX ||
            spent_bytes > SPENT_OUTPUT_BYTES_MAX) {
            process_free(process);
            processes[i] = NULL;
        }
    }
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (processes[i])
            processes[kept++] = processes[i];
    count = kept;
    cgroups_sweep();
}

static void table_tidy_later(void *data)
{
    static Job tidying = {.run = table_tidy};
    job_wake_at(&tidying, clock_uptime_ms() + TIDY_DELAY_MS);
}

static Job on_end = {.run = table_tidy_later};

static int compare_ages(const void *first, const void *second)
{
    return process_id(*(Process *const *)first) < process_id(*(Process *const *)second) ? -1 : 1;
}

void table_load(void)
{
    for (unsigned i = 0; i < LEDGER_RECORDS; i++) {
        if (!ledger_record(i)->id)
            continue;
        Failure failure;
        Process *process = process_adopt(ledger_record(i), &on_end, &failure);
        if (process)
            processes[count++] = process;
        else
            failure_log(&failure);
    }
    qsort(processes, count, sizeof *processes, compare_ages);
}

Process *table_start(const Agent__Start *start, Failure *failure)
{
    if (count == LEDGER_RECORDS)
        table_tidy(NULL);
    Record *record = ledger_find_free();
    if (!record) {
        failure_set(failure, AGENT__CODE__CODE_EXHAUSTED,
                    "the VM has too many commands running (it keeps track of %d)", LEDGER_RECORDS);
        return NULL;
    }
    Process *process = process_start(start, record, &on_end, failure);
    if (process)
        processes[count++] = process;
    return process;
}

Process *table_find(uint64_t id, Failure *failure)
{
    for (size_t i = 0; i < count; i++)
        if (process_id(processes[i]) == id && process_state(processes[i]) != PROCESS_STILLBORN)
            return processes[i];
    failure_set(failure, AGENT__CODE__CODE_NOT_FOUND, "the VM has no process %" PRIu64, id);
    return NULL;
}

Process *table_at(size_t index)
{
    return index < count ? processes[index] : NULL;
}
