#include "engine/upkeep/schedule.h"

#include "cow-store/base/fault.h"
#include "engine/job.h"
#include "engine/upkeep/prune.h"
#include "snapshot/name.h"

enum {
    MIN_PERIOD_MS = 1000,
    /* So that no sum of times overflows. */
    MAX_DURATION_DAYS = 36500,
};

bool schedule_check(const Record__Schedule *schedule, GError **error)
{
    if (!schedule)
        return true;
    if (schedule->snapshot_every_ms > 0 && schedule->snapshot_every_ms < MIN_PERIOD_MS)
        return fail(error, TINE_ERROR_INVALID, "periodic snapshots must be at least 1s apart");
    if (MAX(schedule->snapshot_every_ms, schedule->keep_for_ms) >
        MAX_DURATION_DAYS * G_TIME_SPAN_DAY / 1000)
        return fail(error, TINE_ERROR_INVALID, "a duration in a schedule can be at most %dd",
                    MAX_DURATION_DAYS);
    return true;
}

void vm_draft_set_schedule(VmDraft *draft, const Record__Schedule *schedule)
{
    uint64_t old_period_ms = draft->vm.schedule ? draft->vm.schedule->snapshot_every_ms : 0;
    if (schedule && schedule->snapshot_every_ms != old_period_ms)
        draft->vm.period_began_unix_us = g_get_real_time();
    draft->vm.schedule = (Record__Schedule *)schedule;
}

static bool schedule_clear(Record__Schedule *schedule, const char *field, GError **error)
{
    if (g_str_equal(field, "snapshot_every_ms")) {
        schedule->snapshot_every_ms = 0;
    } else if (g_str_equal(field, "keep_last")) {
        schedule->keep_last = 0;
    } else if (g_str_equal(field, "keep_for_ms")) {
        schedule->keep_for_ms = 0;
    } else {
        g_autofree char *quoted = name_quote(field);
        return fail(error, TINE_ERROR_INVALID, "a schedule has no field %s", quoted);
    }
    return true;
}

static bool change_schedule(Job *job, const char *const *clear, const Record__Schedule *set,
                            GError **error)
{
    Record__Schedule schedule = RECORD__SCHEDULE__INIT;
    if (job->entry->vm->schedule)
        schedule = *job->entry->vm->schedule;
    for (const char *const *field = clear; *field; field++)
        if (!schedule_clear(&schedule, *field, error))
            return false;
    schedule.snapshot_every_ms = set->snapshot_every_ms ?: schedule.snapshot_every_ms;
    schedule.keep_last = set->keep_last ?: schedule.keep_last;
    schedule.keep_for_ms = set->keep_for_ms ?: schedule.keep_for_ms;

    VmDraft draft;
    vm_draft_init(&draft, job->entry);
    vm_draft_set_schedule(&draft, &schedule);
    if (!schedule_check(&schedule, error) || !fault_check("schedule.commit", error) ||
        !job_commit(job, &draft, error))
        return false;
    timers_wake(job->engine->timers);
    prune_history(job->engine, job->entry->vm);
    return true;
}

Entry *engine_change_schedule(Engine *engine, const char *reference, const char *const *clear,
                              const Record__Schedule *set, Task *task, GError **error)
{
    g_autoptr(Job) job = job_borrow(engine, reference, task, error);
    if (!job)
        return NULL;
    return job_conclude(job, change_schedule(job, clear, set, error), "change the schedule of",
                        error);
}
