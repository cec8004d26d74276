#include "engine/background/timer-kinds.h"

#include "engine/operations/lifecycle/power.h"
#include "engine/core/pending-snapshot.h"
#include "engine/operations/storage/prune.h"

/* Removal */

static uint64_t removal_period_ms(const Record__Schedule *schedule)
{
    return schedule->delete_after_ms;
}

static int64_t removal_remaining_us(Engine *engine, Entry *vm)
{
    return vm->vm->delete_unix_us > 0 ? vm->vm->delete_unix_us - g_get_real_time() : TIMER_NEVER;
}

static bool removal_fire(Job *job, GError **error)
{
    return job_remove_vm(job, "delete-after", error);
}

/* Idle suspend */

static uint64_t idle_period_ms(const Record__Schedule *schedule)
{
    return schedule->idle_suspend_ms;
}

static int64_t idle_period_us(Entry *vm)
{
    return (int64_t)vm->vm->schedule->idle_suspend_ms * 1000;
}

static int64_t idle_remaining_us(Engine *engine, Entry *vm)
{
    return entry_is_running(vm) ? idle_period_us(vm) - engine_idle_us(engine, vm->id) : TIMER_NEVER;
}

static bool idle_fire(Job *job, GError **error)
{
    return !link_doze(job->vm->link, idle_period_us(job->entry)) ||
           job_suspend(job, SUSPEND_DOZING, error);
}

/* Periodic snapshots */

static uint64_t snapshot_period_ms(const Record__Schedule *schedule)
{
    return schedule->snapshot_every_ms;
}

/* A period that begins in the future means that the clock was set back, and counts as over. */
static int64_t snapshot_remaining_us(Engine *engine, Entry *vm)
{
    if (!entry_is_running(vm))
        return TIMER_NEVER;
    int64_t elapsed_us = g_get_real_time() - vm->vm->period_began_unix_us;
    return elapsed_us < 0 ? 0 : (int64_t)vm->vm->schedule->snapshot_every_ms * 1000 - elapsed_us;
}

static bool snapshot_fire(Job *job, GError **error)
{
    ShotOptions options = {.automatic = true, .occasion = RECORD__OCCASION__OCCASION_PERIODIC};
    g_autoptr(Shot) shot = shot_take(job->engine, job->vm, job->entry, &options, error);
    if (!shot)
        return false;
    VmDraft draft;
    vm_draft_init(&draft, job->entry);
    draft.vm.period_began_unix_us = g_get_real_time();
    g_autoptr(Entry) snapshot = shot_go_on(shot, job, &draft, error);
    if (snapshot)
        prune_history(job->engine, job->entry->vm);
    return snapshot != NULL;
}

const Timer timer_kinds[] = {
    {"remove", removal_period_ms, removal_remaining_us, removal_fire},
    {"suspend the idle VM", idle_period_ms, idle_remaining_us, idle_fire},
    {"take a periodic snapshot of", snapshot_period_ms, snapshot_remaining_us, snapshot_fire},
    {0},
};
