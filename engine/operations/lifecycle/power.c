/* Suspend, resume and stop. */
#include "engine/operations/lifecycle/power.h"

#include "cow-store/base/fault.h"
#include "engine/core/reservation.h"
#include "engine/core/pending-snapshot.h"
#include "engine/vm/start.h"

enum {
    POWER_OFF_TIMEOUT_MS = 120 * 1000,
    CANCEL_CHECK_MS = 100,
};

static bool stay_suspended(Job *job, GError **error)
{
    VmDraft draft;
    vm_draft_init(&draft, job->entry);
    vm_draft_set_halted(&draft, RECORD__STATE__STATE_SUSPENDED);
    if (!job_commit(job, &draft, error))
        return false;
    vm_halt(job->vm, "the VM was suspended");
    return true;
}

bool job_suspend(Job *job, SuspendMode mode, GError **error)
{
    if (entry_is_dozing(job->entry))
        return mode == SUSPEND_HIBERNATING || stay_suspended(job, error);
    if (!job_require_running(job, error))
        return false;
    job->vm->ready = false;
    link_set_asleep(job->vm->link, true);
    ShotOptions options = {.automatic = true, .mode = CAPTURE_AND_HOLD};
    g_autoptr(Shot) shot = shot_take(job->engine, job->vm, job->entry, &options, error);
    if (!shot)
        return false;

    VmDraft draft;
    vm_draft_init(&draft, job->entry);
    vm_draft_set_saved(&draft, &shot->entry);
    draft.vm.hibernated = mode == SUSPEND_HIBERNATING;
    draft.vm.idled = mode == SUSPEND_DOZING;
    g_autoptr(Entry) snapshot = shot_commit(shot, job, &draft, error);
    if (!snapshot)
        return false;
    fault_point("suspend.committed");
    vm_halt(job->vm, mode == SUSPEND_DOZING ? NULL : "the VM was suspended");
    vm_delete_disk(job->vm);
    trail_note_lifecycle(job->vm->trail, "suspended", snapshot->name);
    return true;
}

Entry *engine_suspend(Engine *engine, const char *reference, Task *task, GError **error)
{
    g_autoptr(Job) job = job_begin(engine, reference, task, error);
    return job ? job_conclude(job, job_suspend(job, SUSPEND_PLAIN, error), "suspend", error) : NULL;
}

/* `detail` is for the audit record. */
static bool resume(Job *job, bool cold, const char *detail, GError **error)
{
    if (job->vm->run)
        return fail(error, TINE_ERROR_WRONG_STATE, "it is already running");
    if (job->entry->vm->state == RECORD__STATE__STATE_FAILED && !cold)
        return fail(error, TINE_ERROR_WRONG_STATE,
                    "it has failed, and its memory is lost; boot its disk with --cold, or roll it "
                    "back to a snapshot");
    g_autoptr(Booking) booking = engine_book_start(job->engine, job->entry, error);
    if (!booking || !job_start_vm(job, cold, "resume", error))
        return false;
    trail_note_lifecycle(job->vm->trail, "resumed", detail);
    return true;
}

Entry *engine_resume(Engine *engine, const char *reference, bool cold, Task *task, GError **error)
{
    g_autoptr(Job) job = job_begin(engine, reference, task, error);
    if (!job)
        return NULL;
    return job_conclude(job, resume(job, cold, cold ? "cold" : NULL, error), "resume", error);
}

bool job_wake(Job *job, GError **error)
{
    if (job->entry->vm->state != RECORD__STATE__STATE_SUSPENDED)
        return job_require_running(job, error);
    return resume(job, false, "woken", error) ||
           fail_context(error, "it is suspended, and did not wake");
}

bool job_answer_bell(Job *job, GError **error)
{
    if (!link_wake_is_requested(job->vm->link))
        return true;
    g_autoptr(GError) cause = NULL;
    job->is_use = true;
    if (job_wake(job, &cause))
        return true;
    fail_context(&cause, "cannot reach '%s'", job->entry->name);
    link_refuse_wake(job->vm->link, cause->message);
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}

/* A guest that hangs is not asked, or it would power off whenever it woke, in any snapshot too. */
static void await_power_off(Job *job, GError **error)
{
    Link *link = job->vm->link;
    turn_lend(job->turn, ANSWER_PATIENCE_MS);
    bool answers = link_ping(link, POWER_OFF_TIMEOUT_MS, job->task, error);
    job_reclaim(job);
    if (!answers)
        return;

    fault_point("stop.power-off");
    turn_lend(job->turn, POWER_PATIENCE_MS);
    if (link_power_off(link, POWER_OFF_TIMEOUT_MS, job->task, error))
        for (unsigned waited_ms = 0; waited_ms < POWER_OFF_TIMEOUT_MS; waited_ms += CANCEL_CHECK_MS)
            if (machine_await_end(job->vm->run->machine, CANCEL_CHECK_MS) != MACHINE_RUNNING ||
                !task_check(job->task, NULL))
                break;
    job_reclaim(job);
}

static bool shut_down(Job *job, GError **error)
{
    /* A quick guest is gone before its answer has been read. */
    g_autoptr(GError) cause = NULL;
    job->vm->stopping = true;
    await_power_off(job, &cause);
    job->vm->stopping = false;
    if (machine_await_end(job->vm->run->machine, 0) != MACHINE_RUNNING)
        return true;
    const char *reason = vm_pause_reason(job->vm);
    return task_check(job->task, error) &&
           fail(error, TINE_ERROR_WRONG_STATE,
                "the guest has not shut down (%s); --force cuts its power",
                reason ?: (cause ? cause->message : "it is taking too long"));
}

/* A guest that was about to reboot has shut down as cleanly as one that powers off. */
static bool record_shutdown(Job *job, GError **error)
{
    MachineEnd end = machine_await_end(job->vm->run->machine, 0);
    bool clean = end == MACHINE_POWERED_OFF || end == MACHINE_REBOOTED;
    g_autofree char *failure = clean ? NULL : vm_describe_end(job->vm, end);
    return job_halt_vm(job, failure, error) &&
           (job->entry->vm->state == RECORD__STATE__STATE_STOPPED ||
            fail(error, TINE_ERROR_FAILED, "it failed before it had shut down: %s",
                 job->entry->vm->failure));
}

/* Its memory stays in the snapshot that the suspend took. */
static bool stop_asleep(Job *job, GError **error)
{
    Record__Content disk_only = RECORD__CONTENT__INIT;
    disk_only.disk = job->entry->vm->content->disk;
    VmDraft draft;
    vm_draft_init(&draft, job->entry);
    vm_draft_set_halted(&draft, RECORD__STATE__STATE_STOPPED);
    draft.vm.content = &disk_only;
    if (!job_commit(job, &draft, error))
        return false;
    vm_halt(job->vm, "the VM was stopped");
    trail_note_lifecycle(job->vm->trail, "stopped", NULL);
    return true;
}

static bool stop(Job *job, bool force, GError **error)
{
    /* Seizing the turn leaves a VM that was rebooting stopped already. */
    if (force && job->entry->vm->state == RECORD__STATE__STATE_STOPPED)
        return true;
    if (force && entry_is_dozing(job->entry))
        return stop_asleep(job, error);
    if (!(entry_is_dozing(job->entry) ? job_wake(job, error) : job_require_running(job, error)))
        return false;
    job->vm->ready = false;
    if (force)
        return job_halt_vm(job, NULL, error);
    return shut_down(job, error) && record_shutdown(job, error);
}

Entry *engine_stop(Engine *engine, const char *reference, bool force, Task *task, GError **error)
{
    g_autoptr(Job) job = (force ? job_seize : job_begin)(engine, reference, task, error);
    return job ? job_conclude(job, stop(job, force, error), "stop", error) : NULL;
}
