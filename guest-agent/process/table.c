#include "guest-agent/process/table.h"

#include <inttypes.h>
#include <stdlib.h>

#include "guest-agent/core/clock.h"
#include "guest-agent/process/cgroup.h"

enum {
    /* Of spent processes, those that ended last are kept up to both of these. */
    SPENT_COUNT_MAX = 256,
    SPENT_OUTPUT_BYTES_MAX = 16 * 1024 * 1024,
    /* Tidying waits, to stay off the path of a reply. */
    TIDY_DELAY_MS = 250,
};

typedef struct {
    Process *process;
    uint64_t spent_turn; /* 0 until it is first seen spent */
} Slot;

/* In the order of their starts. */
static Slot slots[LEDGER_RECORDS];
static size_t count;

static void table_stamp_spent(void)
{
    static uint64_t turns;
    for (size_t i = 0; i < count; i++)
        if (!slots[i].spent_turn && process_is_spent(slots[i].process))
            slots[i].spent_turn = ++turns;
}

static int compare_latest_spent_first(const void *first, const void *second)
{
    return (*(Slot *const *)first)->spent_turn > (*(Slot *const *)second)->spent_turn ? -1 : 1;
}

static void table_free_surplus(void)
{
    Slot *spent[LEDGER_RECORDS];
    size_t spent_count = 0;
    for (size_t i = 0; i < count; i++)
        if (process_is_spent(slots[i].process))
            spent[spent_count++] = &slots[i];
    qsort(spent, spent_count, sizeof(Slot *), compare_latest_spent_first);

    uint64_t bytes = 0;
    for (size_t i = 0, kept = 0; i < spent_count; i++) {
        Process *process = spent[i]->process;
        bytes += process_output_end(process) - process_output_start(process);
        if (process_state(process) == PROCESS_STILLBORN || ++kept > SPENT_COUNT_MAX ||
            bytes > SPENT_OUTPUT_BYTES_MAX) {
            process_free(process);
            spent[i]->process = NULL;
        }
    }
}

static void table_tidy(void *data)
{
    table_stamp_spent();
    table_free_surplus();
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (slots[i].process)
            slots[kept++] = slots[i];
    count = kept;
    cgroups_sweep();
}

static void table_tidy_later(void *data)
{
    static Job tidying = {.run = table_tidy};
    table_stamp_spent();
    job_wake_at(&tidying, clock_uptime_ms() + TIDY_DELAY_MS);
}

static Job on_end = {.run = table_tidy_later};

static int compare_ages(const void *first, const void *second)
{
    const Slot *a = first, *b = second;
    return process_id(a->process) < process_id(b->process) ? -1 : 1;
}

void table_load(void)
{
    for (unsigned i = 0; i < LEDGER_RECORDS; i++) {
        if (!ledger_record(i)->id)
            continue;
        Failure failure;
        Process *process = process_adopt(ledger_record(i), &on_end, &failure);
        if (process)
            slots[count++] = (Slot){process, 0};
        else
            failure_log(&failure);
    }
    qsort(slots, count, sizeof *slots, compare_ages);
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
        slots[count++] = (Slot){process, 0};
    return process;
}

Process *table_find(uint64_t id, Failure *failure)
{
    for (size_t i = 0; i < count; i++)
        if (process_id(slots[i].process) == id &&
            process_state(slots[i].process) != PROCESS_STILLBORN)
            return slots[i].process;
    failure_set(failure, AGENT__CODE__CODE_NOT_FOUND, "the VM has no process %" PRIu64, id);
    return NULL;
}

Process *table_at(size_t index)
{
    return index < count ? slots[index].process : NULL;
}
