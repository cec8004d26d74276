#include "engine/operations/lifecycle/schedule.h"

#include "cow-store/base/fault.h"
#include "engine/core/job.h"
#include "engine/operations/storage/collect.h"
#include "snapshot/name.h"

enum {
    MIN_PERIOD_MS = 1000,
    /* So that no sum of times overflows. */
    MAX_DURATION_DAYS = 36500,
};

static bool period_check(uint64_t period_ms, const char *complaint, GError **error)
{
    return period_ms == 0 || period_ms >= MIN_PERIOD_MS ||
           fail(error, TINE_ERROR_INVALID, "%s", complaint);
}

bool schedule_check(const Record__Schedule *schedule, GError **error)
{
    const uint64_t durations_ms[] = {schedule->snapshot_every_ms, schedule->keep_for_ms,
                                     schedule->idle_suspend_ms, schedule->delete_after_ms};
    for (size_t i = 0; i < G_N_ELEMENTS(durations_ms); i++)
        if (durations_ms[i] > MAX_DURATION_DAYS * G_TIME_SPAN_DAY / 1000)
            return fail(error, TINE_ERROR_INVALID, "a duration in a schedule can be at most %dd",
                        MAX_DURATION_DAYS);
    return period_check(schedule->snapshot_every_ms, "periodic snapshots must be at least 1s apart",
                        error) &&
           period_check(schedule->idle_suspend_ms,
                        "a VM must be idle for at least 1s before it is suspended", error) &&
           period_check(schedule->delete_after_ms,
                        "a VM must be given at least 1s before it is deleted", error);
}

Record__Schedule schedule_inherit(const Record__Snapshot *source, const ScheduleOptions *options)
{
    Record__Schedule schedule = options->own;
    if (source && !options->no_idle_suspend && schedule.idle_suspend_ms == 0)
        schedule.idle_suspend_ms = source->idle_suspend_ms;
    return schedule;
}

void vm_draft_set_schedule(VmDraft *draft, const Record__Schedule *schedule, bool renew)
{
    int64_t now_us = g_get_real_time();
    uint64_t old_period_ms = draft->vm.schedule ? draft->vm.schedule->snapshot_every_ms : 0;
    if (schedule->snapshot_every_ms != old_period_ms)
        draft->vm.period_began_unix_us = now_us;
    if (schedule->delete_after_ms == 0)
        draft->vm.delete_unix_us = 0;
    else if (renew)
        draft->vm.delete_unix_us = now_us + (int64_t)schedule->delete_after_ms * 1000;
    bool is_empty = protobuf_c_message_get_packed_size(&schedule->base) == 0;
    draft->vm.schedule = is_empty ? NULL : (Record__Schedule *)schedule;
}

static bool schedule_clear(Record__Schedule *schedule, const char *field, GError **error)
{
    if (g_str_equal(field, "snapshot_every_ms")) {
        schedule->snapshot_every_ms = 0;
    } else if (g_str_equal(field, "keep_last")) {
        schedule->keep_last = 0;
    } else if (g_str_equal(field, "keep_for_ms")) {
        schedule->keep_for_ms = 0;
    } else if (g_str_equal(field, "idle_suspend_ms")) {
        schedule->idle_suspend_ms = 0;
    } else if (g_str_equal(field, "delete_after_ms")) {
        schedule->delete_after_ms = 0;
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
    schedule.idle_suspend_ms = set->idle_suspend_ms ?: schedule.idle_suspend_ms;
    schedule.delete_after_ms = set->delete_after_ms ?: schedule.delete_after_ms;
    if (!schedule_check(&schedule, error))
        return false;

    VmDraft draft;
    vm_draft_init(&draft, job->entry);
    vm_draft_set_schedule(&draft, &schedule, set->delete_after_ms > 0);
    if (!fault_check("schedule.commit", error) || !job_commit(job, &draft, error))
        return false;
    engine_note_schedule_changed(job->engine);
    prune_history(job->engine, job->entry->vm);
    return true;
}

Entry *engine_change_schedule(Engine *engine, const char *reference, const char *const *clear,
                              const Record__Schedule *set, Task *task, GError **error)
{
    g_autoptr(Job) job = job_begin(engine, reference, JOB_HOST_ONLY, task, error);
    if (!job)
        return NULL;
    return job_result(job, change_schedule(job, clear, set, error), "change the schedule of",
                      error);
}
