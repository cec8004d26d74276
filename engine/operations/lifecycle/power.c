/* Suspend, resume, reboot and stop. */
#include "cow-store/base/fault.h"
#include "engine/core/pending-snapshot.h"
#include "engine/operations/lifecycle/lifecycle.h"
#include "engine/operations/lifecycle/steps.h"
#include "engine/vm/guest.h"
#include "engine/vm/quarantine.h"

enum {
    POWER_OFF_TIMEOUT_MS = 120 * 1000,
};

/* Suspending */

/* Commits a dozing VM in another state, and ends the streams that waited for it. */
static bool end_dozing(Job *job, const VmDraft *draft, const char *reason, GError **error)
{
    if (!job_commit(job, draft, error))
        return false;
    vm_halt(job->vm, reason);
    return true;
}

bool job_suspend(Job *job, SuspendMode mode, GError **error)
{
    Vm *vm = job->vm;
    VmDraft draft;
    vm_draft_init(&draft, job->entry);
    if (vm_state(vm) == VM_DOZING) {
        vm_draft_set_halted(&draft, RECORD__STATE__STATE_SUSPENDED);
        return mode == SUSPEND_HIBERNATING ||
               end_dozing(job, &draft, "the VM was suspended", error);
    }
    if (!job_require_running(job, error))
        return false;

    /* From here on commands and connections wait. The guest stays paused, so nothing is lost. */
    vm_transition(vm, VM_SUSPENDING);
    link_set_asleep(vm->link, true);
    SnapshotOptions options = {.automatic = true, .mode = CAPTURE_AND_HOLD};
    g_autoptr(PendingSnapshot) pending =
        pending_snapshot_capture(job->engine, vm, job->entry, &options, error);
    if (!pending || !pending_snapshot_store(pending, error))
        return false;

    vm_draft_set_saved(&draft, &pending->entry);
    draft.vm.hibernated = mode == SUSPEND_HIBERNATING;
    draft.vm.idled = mode == SUSPEND_DOZING;
    g_autoptr(Entry) snapshot = pending_snapshot_commit(pending, job, &draft, error);
    if (!snapshot)
        return false;
    fault_point("suspend.committed");

    vm_halt(vm, mode == SUSPEND_DOZING ? NULL : "the VM was suspended");
    vm_delete_disk(vm);
    vm_follow_record(vm, job->entry->vm);
    trail_note_lifecycle(vm->trail, "suspended", snapshot->name);
    return true;
}

Entry *engine_suspend(Engine *engine, const char *reference, Task *task, GError **error)
{
    g_autoptr(Job) job = job_begin(engine, reference, JOB_MODIFY, task, error);
    return job ? job_result(job, job_suspend(job, SUSPEND_PLAIN, error), "suspend", error) : NULL;
}

/* Starting */

static bool start_and_commit(Job *job, const Launch *launch, const char *event, GError **error)
{
    Vm *vm = job->vm;
    g_autofree char *hostname = job->entry->vm->needs_identity ? g_strdup(job->entry->name) : NULL;
    if (!vm_begin_start(vm, launch, job->task, error))
        return false;
    job_begin_wait(job, launch->kernel ? PHASE_AWAITING_POWER : PHASE_AWAITING_AGENT);
    bool ready = guest_make_ready(vm, launch, event, hostname, job->task, error);
    job_end_wait(job);
    if (!vm_finish_start(vm, ready, error))
        return false;

    VmDraft draft;
    vm_draft_init(&draft, job->entry);
    vm_draft_set_running(&draft, vm, launch);
    if (!disk_wait_durable(vm->disk, error) || !job_commit(job, &draft, error)) {
        vm_halt(vm, "the VM did not start");
        return false;
    }
    vm_count_copied_pages(vm, &launch->memory_tree, launch->memory->patch->count);
    return true;
}

bool job_start_vm(Job *job, const Launch *launch, const char *event, GError **error)
{
    const Record__Vm *record = job->entry->vm;
    if (!record->content)
        return vm_open_disk(job->vm, record->disk_id, error) &&
               start_and_commit(job, launch, event, error);

    Tree disk = tree_from_record(record->content->disk);
    if (vm_create_disk(job->vm, &disk, error) && start_and_commit(job, launch, event, error))
        return true;
    vm_delete_disk(job->vm);
    return false;
}

/* What starts the VM from what `record` has, which must outlive it. */
static Launch *prepare_own_launch(Job *job, const Record__Vm *record, bool cold, GError **error)
{
    Content content = record->content ? content_from_record(record->content) : (Content){0};
    if (cold)
        content = (Content){.disk = content.disk};
    if (!quarantine_check_content(engine_home(job->engine), &content, error) ||
        !quarantine_check_vm(job->vm, error))
        return NULL;
    return launch_prepare(job->vm->platform, record->profile, &content, 1, job->task, error);
}

/* `detail` is for the audit record. */
static bool resume(Job *job, bool cold, const char *detail, GError **error)
{
    if (job->vm->process)
        return fail(error, TINE_ERROR_WRONG_STATE, "it is already running");
    if (vm_state(job->vm) == VM_FAILED && !cold)
        return fail(error, TINE_ERROR_WRONG_STATE,
                    "it has failed, and its memory is lost; boot its disk with --cold, or roll it "
                    "back to a snapshot");
    g_autoptr(Entry) saved = entry_ref(job->entry);
    g_autoptr(VmReservation) reservation = engine_reserve_start(job->engine, saved, error);
    g_autoptr(Launch) launch = reservation ? prepare_own_launch(job, saved->vm, cold, error) : NULL;
    if (!launch || !job_start_vm(job, launch, "resume", error))
        return false;
    trail_note_lifecycle(job->vm->trail, "resumed", detail);
    return true;
}

Entry *engine_resume(Engine *engine, const char *reference, bool cold, Task *task, GError **error)
{
    g_autoptr(Job) job = job_begin(engine, reference, JOB_MODIFY, task, error);
    return job ? job_result(job, resume(job, cold, cold ? "cold" : NULL, error), "resume", error)
               : NULL;
}

bool job_wake(Job *job, GError **error)
{
    VmState state = vm_state(job->vm);
    if (state != VM_SUSPENDED && state != VM_DOZING)
        return job_require_running(job, error);
    return resume(job, false, "woken", error) ||
           fail_context(error, "it is suspended, and did not wake");
}

bool job_reboot(Job *job, GError **error)
{
    vm_halt(job->vm, "the guest rebooted");
    trail_note_lifecycle(job->vm->trail, "rebooted", NULL);
    g_autoptr(Entry) before = entry_ref(job->entry);
    g_autoptr(GError) cause = NULL;
    g_autoptr(Launch) launch = prepare_own_launch(job, before->vm, true, &cause);
    if (launch && job_start_vm(job, launch, "boot", &cause))
        return true;
    bool is_cancelled = !task_check(job->task, NULL);
    g_autofree char *failure =
        is_cancelled ? NULL : g_strdup_printf("it did not boot again: %s", cause->message);
    return job_halt_vm(job, failure, error) ||
           fail_context(error, "cannot record what became of '%s'", job->entry->name);
}

/* Stopping */

/* A guest that hangs is not asked, or it would power off whenever it woke, in any snapshot too. */
static void await_power_off(Job *job, GError **error)
{
    job_begin_wait(job, PHASE_AWAITING_AGENT);
    bool answers = link_ping(job->vm->link, POWER_OFF_TIMEOUT_MS, job->task, error);
    job_end_wait(job);
    if (!answers)
        return;

    fault_point("stop.power-off");
    job_begin_wait(job, PHASE_AWAITING_POWER);
    if (link_power_off(job->vm->link, POWER_OFF_TIMEOUT_MS, job->task, error))
        vm_await_end(job->vm, POWER_OFF_TIMEOUT_MS, job->task);
    job_end_wait(job);
}

static bool shut_down(Job *job, GError **error)
{
    vm_transition(job->vm, VM_STOPPING);
    /* A quick guest is gone before its answer has been read, so `cause` counts only if it is not.
     */
    g_autoptr(GError) cause = NULL;
    await_power_off(job, &cause);
    MachineEnd end = vm_check_end(job->vm);
    if (end == MACHINE_RUNNING)
        return task_check(job->task, error) &&
               fail(error, TINE_ERROR_WRONG_STATE,
                    "the guest has not shut down (%s); --force cuts its power",
                    vm_pause_reason(job->vm) ?: (cause ? cause->message : "it is taking too long"));

    /* A guest that was about to reboot has shut down as cleanly as one that powers off. */
    bool is_clean = end == MACHINE_POWERED_OFF || end == MACHINE_REBOOTED;
    g_autofree char *failure = is_clean ? NULL : vm_describe_end(job->vm, end);
    return job_halt_vm(job, failure, error) &&
           (vm_state(job->vm) == VM_STOPPED ||
            fail(error, TINE_ERROR_FAILED, "it failed before it had shut down: %s",
                 job->entry->vm->failure));
}

/* Its memory stays in the snapshot that the suspend took. */
static bool drop_memory(Job *job, GError **error)
{
    Record__Content disk_only = RECORD__CONTENT__INIT;
    disk_only.disk = job->entry->vm->content->disk;
    VmDraft draft;
    vm_draft_init(&draft, job->entry);
    vm_draft_set_halted(&draft, RECORD__STATE__STATE_STOPPED);
    draft.vm.content = &disk_only;
    if (!end_dozing(job, &draft, "the VM was stopped", error))
        return false;
    trail_note_lifecycle(job->vm->trail, "stopped", NULL);
    return true;
}

static bool stop(Job *job, GError **error)
{
    bool is_dozing = vm_state(job->vm) == VM_DOZING;
    return (is_dozing ? job_wake(job, error) : job_require_running(job, error)) &&
           shut_down(job, error);
}

static bool stop_by_force(Job *job, GError **error)
{
    switch (vm_state(job->vm)) {
    case VM_STOPPED: /* as it is once this job has cancelled a reboot */
        return true;
    case VM_DOZING:
        return drop_memory(job, error);
    case VM_EXITED:
        return job_halt_vm(job, NULL, error);
    default:
        return job_require_running(job, error) && job_halt_vm(job, NULL, error);
    }
}

Entry *engine_stop(Engine *engine, const char *reference, bool force, Task *task, GError **error)
{
    g_autoptr(Job) job =
        job_begin(engine, reference, force ? JOB_DESTROY : JOB_MODIFY, task, error);
    return job ? job_result(job, (force ? stop_by_force : stop)(job, error), "stop", error) : NULL;
}
