/* What the engine does when something happens to a VM. An event only says that there may be work,
 * so each function looks at the VM anew once it has the job lock. */
#include "cow-store/base/fault.h"
#include "engine/background/background.h"
#include "engine/operations/lifecycle/steps.h"
#include "engine/vm/capture.h"

enum {
    DISK_RETRY_DELAY_US = G_USEC_PER_SEC
};

static void warn_unless_removed(const Work *work, const GError *error)
{
    if (error && engine_has_entry(work->engine, work->vm_id))
        g_warning("%s", error->message);
}

/* Exits, wake requests and old agents */

/* Wakes the VM if a call or a connection waits for it. If it does not wake, all of those fail. */
static bool wake_if_requested(Job *job, GError **error)
{
    if (!link_wake_is_requested(job->vm->link))
        return true;
    job->is_use = true;
    if (job_wake(job, error))
        return true;
    fail_context(error, "cannot reach '%s'", job->entry->name);
    link_refuse_wake(job->vm->link, (*error)->message);
    return false;
}

/* Beginning the job records any end but a reboot. It has a task of its own, so that a guest which
 * is rebooting as the engine stops has time to finish. */
static int64_t attend(const Work *work)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Task) task = task_new(NULL, NULL);
    g_autoptr(Job) job = job_begin(work->engine, work->vm_id, JOB_EVENT, task, &error);
    if (job && (!job_needs_reboot(job) || job_reboot(job, &error)) &&
        (vm_is_stalled(job->vm) || job_upgrade_agent(job, &error)))
        wake_if_requested(job, &error);
    warn_unless_removed(work, error);
    return TIME_NEVER;
}

/* Stalled disks */

static int64_t retry_disk(const Work *work)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Job) job = job_begin(work->engine, work->vm_id, JOB_DISK_RETRY, work->task, &error);
    /* A start gives up over a stall, and must find it still there. */
    if (job && vm_state(job->vm) == VM_STARTING)
        return DISK_RETRY_DELAY_US;
    if (job && !lock_is_nested(job->lock))
        job_repair(job); /* the cause may be a deleted file */
    if (job && vm_is_stalled(job->vm))
        vm_retry_disk(job->vm, &error);
    if (task_check(work->task, NULL))
        warn_unless_removed(work, error);
    return TIME_NEVER;
}

/* Memory moves. Nothing about the VM changes but the image that it maps, not even its process. So
 * nothing is committed, and a move that fails costs only time. */

static Job *begin_move_job(const Work *work)
{
    Job *job = job_begin(work->engine, work->vm_id, JOB_MODIFY, work->task, NULL);
    if (job)
        job->is_use = false;
    return job;
}

static MemoryMove *take_planned_move(const Work *work)
{
    g_autoptr(Job) job = begin_move_job(work);
    if (!job || !job->vm->process)
        return NULL;
    g_autoptr(MemoryMove) move = g_steal_pointer(&job->vm->process->planned_move);
    return move && vm_can_move_memory(job->vm, move) ? g_steal_pointer(&move) : NULL;
}

static bool move_memory_when_idle(const Work *work, GError **error)
{
    g_autoptr(Lock) lock =
        lock_take(engine_locks(work->engine), (LockKey){LOCK_MEMORY_MOVE, NULL}, work->task, error);
    if (!lock)
        return false;
    foreground_await_idle(engine_platform(work->engine)->foreground, work->task);
    g_autoptr(MemoryMove) move = take_planned_move(work);
    if (!move)
        return true;
    if (!fault_check("move.begin", error))
        return false;

    /* Writing the image is the slow part, and needs no job. */
    MemoryCache *cache = home_memory_cache(engine_home(work->engine));
    g_autoptr(MemoryImage) image = memory_cache_get(cache, &move->to, 0, work->task, error);
    g_autoptr(TreeDiff) between =
        image ? tree_diff(engine_store(work->engine), &move->from, &move->to, SIZE_MAX, error)
              : NULL;
    if (!between)
        return false;
    g_autoptr(Job) job = begin_move_job(work);
    return !job || !vm_can_move_memory(job->vm, move) ||
           vm_move_memory(job->vm, image, between, error);
}

static int64_t move_memory(const Work *work)
{
    g_autoptr(GError) error = NULL;
    if (!move_memory_when_idle(work, &error) && task_check(work->task, NULL))
        g_warning("cannot move VM %s onto a fresh memory image: %s", work->vm_id, error->message);
    return TIME_NEVER;
}

void vm_events_schedule(Scheduler *scheduler, const char *vm_id, VmEvent event)
{
    if (event == VM_EVENT_DISK_STALLED)
        scheduler_add(scheduler, retry_disk, vm_id, NULL, DISK_RETRY_DELAY_US);
    else
        scheduler_add(scheduler, event == VM_EVENT_MOVE_PLANNED ? move_memory : attend, vm_id, NULL,
                      0);
}
