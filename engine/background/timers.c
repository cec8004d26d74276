/* One piece of work looks through the VMs, for as long as any has a timer. For each VM with one
 * that is due, another fires it, in a job like any operation's. */
#include "cow-store/base/fault.h"
#include "engine/background/background.h"
#include "engine/core/pending-snapshot.h"
#include "engine/operations/lifecycle/steps.h"
#include "engine/operations/storage/collect.h"

enum {
    /* How soon a change of a VM's state, or of the host's clock, is noticed. */
    MAX_SLEEP_US = G_USEC_PER_SEC,
    MAX_RETRY_DELAY_US = 60 * G_USEC_PER_SEC,
};

typedef struct {
    const char *verb;
    /* Zero while the timer is off. */
    uint64_t (*period_ms)(const Record__Schedule *schedule);
    /* At most 0 once it is due, and TIME_NEVER in a state in which it does not run. It needs no
     * job, and does not block. */
    int64_t (*remaining_us)(Engine *engine, Entry *vm);
    /* After a success it is no longer due. */
    bool (*fire)(Job *job, GError **error);
} Timer;

/* Removal */

static uint64_t removal_period_ms(const Record__Schedule *schedule)
{
    return schedule->delete_after_ms;
}

static int64_t removal_remaining_us(Engine *engine, Entry *vm)
{
    return vm->vm->delete_unix_us > 0 ? vm->vm->delete_unix_us - g_get_real_time() : TIME_NEVER;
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
    return entry_is_running(vm) ? idle_period_us(vm) - engine_idle_us(engine, vm->id) : TIME_NEVER;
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
        return TIME_NEVER;
    int64_t elapsed_us = g_get_real_time() - vm->vm->period_began_unix_us;
    return elapsed_us < 0 ? 0 : (int64_t)vm->vm->schedule->snapshot_every_ms * 1000 - elapsed_us;
}

static bool snapshot_fire(Job *job, GError **error)
{
    SnapshotOptions options = {.automatic = true, .occasion = RECORD__OCCASION__OCCASION_PERIODIC};
    g_autoptr(PendingSnapshot) pending =
        pending_snapshot_capture(job->engine, job->vm, job->entry, &options, error);
    if (!pending)
        return false;
    VmDraft draft;
    vm_draft_init(&draft, job->entry);
    draft.vm.period_began_unix_us = g_get_real_time();
    g_autoptr(Entry) snapshot = pending_snapshot_finish(pending, job, &draft, error);
    if (snapshot)
        prune_history(job->engine, job->entry->vm);
    return snapshot != NULL;
}

/* Of those that are due together, the first fires first. */
static const Timer timers[] = {
    {"remove", removal_period_ms, removal_remaining_us, removal_fire},
    {"suspend the idle VM", idle_period_ms, idle_remaining_us, idle_fire},
    {"take a periodic snapshot of", snapshot_period_ms, snapshot_remaining_us, snapshot_fire},
};

/* Firing */

static int64_t timer_period_us(const Timer *timer, Entry *vm)
{
    return vm->vm->schedule ? (int64_t)timer->period_ms(vm->vm->schedule) * 1000 : 0;
}

static const Timer *find_due_timer(Engine *engine, Entry *vm)
{
    for (const Timer *timer = timers; timer < timers + G_N_ELEMENTS(timers); timer++)
        if (timer_period_us(timer, vm) > 0 && timer->remaining_us(engine, vm) <= 0)
            return timer;
    return NULL;
}

static int64_t fire_due_timer(const Work *work)
{
    g_autoptr(Entry) entry = catalog_get(engine_catalog(work->engine), work->vm_id);
    if (!entry || !find_due_timer(work->engine, entry))
        return TIME_NEVER;
    fault_point("timer.due");
    g_autoptr(GError) error = NULL;
    g_autoptr(Job) job = job_begin(work->engine, work->vm_id, JOB_MODIFY, work->task, &error);
    if (!job)
        return MAX_SLEEP_US;
    job->resets_idle_time = false;
    const Timer *timer = find_due_timer(work->engine, job->entry);
    if (!timer || timer->fire(job, &error))
        return TIME_NEVER;
    g_warning("cannot %s '%s': %s", timer->verb, job->entry->name, error->message);
    return MIN(timer_period_us(timer, job->entry), MAX_RETRY_DELAY_US);
}

static int64_t check_timers(const Work *work)
{
    int64_t sleep_us = TIME_NEVER;
    g_autoptr(GPtrArray) vms = catalog_list(engine_catalog(work->engine), KIND_VM);
    for (size_t i = 0; i < vms->len; i++) {
        Entry *vm = vms->pdata[i];
        for (const Timer *timer = timers; timer < timers + G_N_ELEMENTS(timers); timer++) {
            if (timer_period_us(timer, vm) == 0)
                continue;
            int64_t remaining_us = timer->remaining_us(work->engine, vm);
            if (remaining_us <= 0)
                scheduler_add(work->scheduler, fire_due_timer, vm->id, NULL, 0);
            else
                sleep_us = MIN(sleep_us, remaining_us);
            sleep_us = MIN(sleep_us, MAX_SLEEP_US);
        }
    }
    return sleep_us;
}

void timers_start(Scheduler *scheduler)
{
    scheduler_add(scheduler, check_timers, NULL, NULL, 0);
}
