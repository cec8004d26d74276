#include "engine/core/job.h"

#include "cow-store/base/fault.h"
#include "engine/background/memory-move.h"
#include "engine/vm/quarantine.h"
#include "engine/vm/guest.h"
#include "engine/vm/start.h"

#define LOST_WRITES "the host failed to write its disk back, which now has only what was flushed"

enum {
    FAILURE_CONSOLE_LINES = 60,
};

bool job_commit(Job *job, const VmDraft *draft, GError **error)
{
    if (!fault_check("job.commit", error))
        return false;
    Entry *entry = catalog_commit_one(job->engine->catalog, &draft->entry, NULL, error);
    if (!entry)
        return false;
    fault_point("job.committed");
    entry_unref(job->entry);
    job->entry = entry;
    return true;
}

bool job_require_running(const Job *job, GError **error)
{
    Record__State state = job->entry->vm->state;
    if (job->vm->run)
        return true;
    return fail(error, TINE_ERROR_WRONG_STATE, "it %s %s; 'tine resume %s%s' starts it",
                state == RECORD__STATE__STATE_FAILED ? "has" : "is", state_describe(state),
                state == RECORD__STATE__STATE_FAILED ? "--cold " : "", job->entry->name);
}

bool job_upgrade_agent(Job *job, GError **error)
{
    Vm *vm = job->vm;
    if (!vm->run || !vm->has_old_agent)
        return true;
    g_autoptr(GError) cause = NULL;
    turn_lend(job->turn, ANSWER_PATIENCE_MS);
    bool upgraded = guest_upgrade_agent(vm, job->task, &cause);
    job_reclaim(job);
    if (!task_check(job->task, error))
        return false;
    if (!upgraded)
        g_message("VM %s: %s", vm->id, cause->message);
    vm->has_old_agent = g_error_matches(cause, TINE_ERROR, TINE_ERROR_TIMEOUT);
    return true;
}

Entry *job_conclude(const Job *job, bool succeeded, const char *verb, GError **error)
{
    if (succeeded)
        return entry_ref(job->entry);
    fail_context(error, "cannot %s '%s'", verb, job->entry->name);
    return NULL;
}

static bool start_and_commit(Job *job, const Launch *launch, const char *event, GError **error)
{
    const char *hostname = job->entry->vm->needs_identity ? job->entry->name : NULL;
    bool started =
        vm_start(job->vm, launch, &(Greeting){event, hostname, job->turn}, job->task, error);
    job_reclaim(job);
    if (!started)
        return false;
    VmDraft draft;
    vm_draft_init(&draft, job->entry);
    vm_draft_set_running(&draft, job->vm, launch);
    if (!disk_settle(job->vm->disk, error) || !job_commit(job, &draft, error)) {
        vm_halt(job->vm, "the VM did not start");
        return false;
    }
    mover_note_copy(job->engine->mover, job->vm, &launch->tree, launch->memory->patch->count);
    return true;
}

bool job_launch_vm(Job *job, const Launch *launch, const char *event, GError **error)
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

bool job_start_vm(Job *job, bool cold, const char *event, GError **error)
{
    g_autoptr(Entry) before = entry_ref(job->entry); /* which the launch borrows from */
    const Record__Vm *record = before->vm;
    Content content = record->content ? content_from_record(record->content) : (Content){0};
    if (cold)
        content = (Content){.disk = content.disk};
    if (!quarantine_check_content(job->engine->platform, &content, error) ||
        !quarantine_check_vm(job->vm, error))
        return false;
    g_autoptr(Launch) launch =
        launch_prepare(job->engine->platform, record->profile, &content, 1, job->task, error);
    return launch && job_launch_vm(job, launch, event, error);
}

static bool commit_halt(Job *job, const char *failure, GError **error)
{
    Vm *vm = job->vm;
    /* The process goes after the commit, or a crash in between would make a stop a failure. */
    Run *run = vm_take_run(vm, failure ?: "the VM was stopped");
    g_autofree char *lines =
        failure ? console_last_lines(vm->console, FAILURE_CONSOLE_LINES) : NULL;

    VmDraft draft;
    vm_draft_init(&draft, job->entry);
    vm_draft_set_halted(&draft,
                        failure ? RECORD__STATE__STATE_FAILED : RECORD__STATE__STATE_STOPPED);
    draft.vm.failure = (char *)failure;
    draft.vm.last_console_lines = lines;
    bool committed = job_commit(job, &draft, error);
    if (committed) /* or else each retry would note it again */
        trail_note_lifecycle(vm->trail, failure ? "failed" : "stopped", failure);
    g_clear_pointer(&run, run_discard);
    vm->unrecorded_end = committed ? MACHINE_RUNNING : failure ? MACHINE_DIED : MACHINE_POWERED_OFF;
    return committed;
}

/* For a VM without a process. It is committed as failed first, so that nobody gets the older disk
 * without being told. */
static bool settle_lost_writes(Job *job, GError **error)
{
    Disk *disk = job->vm->disk;
    if (!disk || disk_check(disk, NULL))
        return true;
    if (g_strcmp0(job->entry->vm->failure, LOST_WRITES) != 0 &&
        !commit_halt(job, LOST_WRITES, error))
        return false;
    /* The disk then goes on refusing, and the VM can still be removed or rolled back. */
    g_autoptr(GError) cause = NULL;
    if (!disk_drop_unflushed(disk, &cause))
        g_warning("%s", cause->message);
    return true;
}

bool job_halt_vm(Job *job, const char *failure, GError **error)
{
    if (!commit_halt(job, failure, error))
        return false;
    /* What the guest flushed is durable already, and a halt promises no more. */
    Disk *disk = job->vm->disk;
    g_autoptr(GError) cause = NULL;
    if (disk && !disk_flush(disk, &cause))
        g_warning("'%s' has writes that are not durable: %s", job->entry->name, cause->message);
    return settle_lost_writes(job, error);
}

static bool reboot(Job *job, GError **error)
{
    vm_halt(job->vm, "the guest rebooted");
    job->vm->unrecorded_end = MACHINE_RUNNING;
    trail_note_lifecycle(job->vm->trail, "rebooted", NULL);
    g_autoptr(GError) cause = NULL;
    if (job_start_vm(job, true, "boot", &cause))
        return true;
    if (!task_check(job->task, NULL))
        return job_halt_vm(job, NULL, error);
    g_autofree char *failure = g_strdup_printf("it did not boot again: %s", cause->message);
    return job_halt_vm(job, failure, error);
}

static bool settle(Job *job, GError **error)
{
    Vm *vm = job->vm;
    if (job->entry->vm->state != RECORD__STATE__STATE_RUNNING)
        return settle_lost_writes(job, error);
    MachineEnd end = vm->run ? machine_await_end(vm->run->machine, 0) : vm->unrecorded_end;
    if (vm->run && end == MACHINE_RUNNING)
        return true;
    if (end == MACHINE_REBOOTED)
        return reboot(job, error);
    if (end == MACHINE_POWERED_OFF)
        return job_halt_vm(job, NULL, error);
    g_autofree char *failure = vm->run ? vm_describe_end(vm, end) : NULL;
    return job_halt_vm(job, failure ?: "its process has ended", error);
}

bool job_settle(Job *job, GError **error)
{
    /* A reboot is the guest's own doing, so the caller giving up must not cut it short. */
    Task *task = job->task;
    g_autoptr(Task) own_task = task_new(NULL, NULL);
    job->task = own_task;
    turn_set_task(job->turn, own_task);
    bool settled = settle(job, error);
    turn_set_task(job->turn, task);
    job->task = task;
    return settled || fail_context(error, "cannot record what became of '%s'", job->entry->name);
}

Job *job_begin(Engine *engine, const char *reference, Task *task, GError **error)
{
    g_autoptr(Job) job = job_take(engine, reference, task, error);
    if (!job || !job_settle(job, error))
        return NULL;
    job->is_use = task != NULL;
    return g_steal_pointer(&job);
}
