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
    job->resets_idle_time = true;
    if (job_wake(job, error))
        return true;
    fail_context(error, "cannot reach '%s'", job->entry->name);
    link_refuse_wake(job->vm->link, (*error)->message);
    return false;
}

/* Beginning the job records any end but a reboot. It has a task of its own, so that a guest which
 * is rebooting as the engine stops has time to finish. */
static int64_t handle_event(const Work *work)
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
    /* The cause may be a deleted file. */
    if (job && !lock_is_nested(job->lock) && !job_repair(job))
        health_check_repair_vm(work->scheduler, work->vm_id);
    if (job && vm_is_stalled(job->vm))
        vm_retry_disk(job->vm, &error);
    if (task_check(work->task, NULL))
        warn_unless_removed(work, error);
    return TIME_NEVER;
}

/* Memory moves. Nothing about the VM changes but the image that it maps, not even its process. So
 * nothing is committed, and a move that fails costs only time. */

static Job *begin_move_job(Engine *engine, const char *id, Task *task)
{
    Job *job = job_begin(engine, id, JOB_MODIFY, task, NULL);
    if (job)
        job->resets_idle_time = false;
    return job;
}

static MemoryMove *take_planned_move(Engine *engine, const char *id, Task *task)
{
    g_autoptr(Job) job = begin_move_job(engine, id, task);
    if (!job || !job->vm->process)
        return NULL;
    g_autoptr(MemoryMove) move = g_steal_pointer(&job->vm->process->planned_move);
    return move && vm_can_move_memory(job->vm, move) ? g_steal_pointer(&move) : NULL;
}

static bool move_memory(Engine *engine, const char *id, Task *task, GError **error)
{
    foreground_await_idle(engine_platform(engine)->foreground, task);
    g_autoptr(MemoryMove) move = take_planned_move(engine, id, task);
    if (!move)
        return true;
    if (!fault_check("move.begin", error))
        return false;

    /* Writing the image is the slow part, and needs no job. */
    MemoryCache *cache = home_memory_cache(engine_home(engine));
    g_autoptr(MemoryImage) image = memory_cache_get(cache, &move->to, 0, task, error);
    g_autoptr(TreeDiff) between =
        image ? tree_diff(engine_store(engine), &move->from, &move->to, SIZE_MAX, error) : NULL;
    if (!between)
        return false;
    g_autoptr(Job) job = begin_move_job(engine, id, task);
    return !job || !vm_can_move_memory(job->vm, move) ||
           vm_move_memory(job->vm, image, between, error);
}

/* One at a time. A forced stop cancels only its own VM's move. */
static int64_t make_planned_moves(const Work *work)
{
    g_autoptr(GPtrArray) vms = engine_list_vms(work->engine);
    for (size_t i = 0; i < vms->len; i++) {
        Vm *vm = vms->pdata[i];
        if (!atomic_exchange(&vm->has_planned_move, false))
            continue;
        g_autoptr(Task) task = task_new_child(work->task, NULL, NULL);
        g_autoptr(GError) error = NULL;
        if (!move_memory(work->engine, vm->id, task, &error) && task_check(task, NULL))
            g_warning("cannot move VM %s onto a fresh memory image: %s", vm->id, error->message);
    }
    return TIME_NEVER;
}

void vm_events_schedule(Scheduler *scheduler, const char *vm_id, VmEvent event)
{
    if (event == VM_EVENT_DISK_STALLED)
        scheduler_add(scheduler, retry_disk, vm_id, NULL, DISK_RETRY_DELAY_US);
    else if (event == VM_EVENT_MOVE_PLANNED)
        scheduler_add(scheduler, make_planned_moves, NULL, NULL, 0);
    else
        scheduler_add(scheduler, handle_event, vm_id, NULL, 0);
}
