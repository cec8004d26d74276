#include "engine/core/job.h"

#include "cow-store/base/fault.h"
#include "engine/qemu/machine.h"

#define LOST_WRITES "the host failed to write its disk back, which now has only what was flushed"

enum {
    FAILURE_CONSOLE_LINES = 60,
};

bool job_commit(Job *job, const VmDraft *draft, GError **error)
{
    if (!fault_check("job.commit", error))
        return false;
    Entry *entry = catalog_commit_one(engine_catalog(job->engine), &draft->entry, NULL, error);
    if (!entry)
        return false;
    fault_point("job.committed");
    entry_unref(job->entry);
    job->entry = entry;
    return true;
}

void job_begin_wait(Job *job, JobPhase phase)
{
    lock_set_phase(job->lock, phase);
}

void job_end_wait(Job *job)
{
    lock_set_phase(job->lock, PHASE_WORKING);
    Entry *entry = catalog_get(engine_catalog(job->engine), job->entry->id);
    entry_unref(job->entry);
    job->entry = entry;
}

bool job_require_running(const Job *job, GError **error)
{
    if (job->vm->process)
        return true;
    bool has_failed = vm_state(job->vm) == VM_FAILED;
    return fail(error, TINE_ERROR_WRONG_STATE, "it %s %s; 'tine resume %s%s' starts it",
                has_failed ? "has" : "is", state_describe(job->entry->vm->state),
                has_failed ? "--cold " : "", job->entry->name);
}

Entry *job_result(const Job *job, bool succeeded, const char *verb, GError **error)
{
    if (succeeded)
        return entry_ref(job->entry);
    fail_context(error, "cannot %s '%s'", verb, job->entry->name);
    return NULL;
}

/* Recording the end of a process */

static bool commit_halt(Job *job, const char *failure, GError **error)
{
    Vm *vm = job->vm;
    /* The process goes after the commit, or a crash in between would make a stop a failure. */
    QemuProcess *process = vm_detach_process(vm, failure ?: "the VM was stopped");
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
    g_clear_pointer(&process, qemu_process_discard);
    vm->last_end = failure ? MACHINE_DIED : MACHINE_POWERED_OFF;
    vm_follow_record(vm, job->entry->vm);
    return committed;
}

/* For a VM without a process. It is committed as failed first, so that nobody gets the older disk
 * without being told. */
static bool record_lost_writes(Job *job, GError **error)
{
    Disk *disk = job->vm->disk;
    if (!disk || disk_check(disk, NULL))
        return true;
    if (g_strcmp0(job->entry->vm->failure, LOST_WRITES) != 0 &&
        !commit_halt(job, LOST_WRITES, error))
        return false;
    /* If this fails the disk goes on refusing, and the VM can still be removed or rolled back. */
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
    return record_lost_writes(job, error);
}

/* `end` is from check_unrecorded_end(). */
static bool record_end(Job *job, MachineEnd end, GError **error)
{
    if (!entry_is_running(job->entry))
        return record_lost_writes(job, error);
    if (end == MACHINE_RUNNING || end == MACHINE_REBOOTED)
        return true;
    g_autofree char *failure = end == MACHINE_POWERED_OFF ? NULL : vm_describe_end(job->vm, end);
    return job_halt_vm(job, failure, error);
}

/* How the process has ended that the entry, or the outer job, takes to be running. */
static MachineEnd check_unrecorded_end(const Job *job)
{
    bool should_run = entry_is_running(job->entry) || lock_is_nested(job->lock);
    return should_run ? vm_check_end(job->vm) : MACHINE_RUNNING;
}

bool job_needs_reboot(const Job *job)
{
    return check_unrecorded_end(job) == MACHINE_REBOOTED;
}

/* Beginning and ending */

static bool is_for_client(JobKind kind)
{
    return kind != JOB_EVENT && kind != JOB_DISK_RETRY;
}

/* The job that has the lock may be waiting for a QEMU that does not answer. Killing that ends every
 * wait for it, and cannot be taken back. */
static bool await_lock(Job *job, JobKind kind, GError **error)
{
    while (!lock_wait(job->lock, g_get_monotonic_time() + FROZEN_TIMEOUT_MS * INT64_C(1000))) {
        if (!task_check(job->task, error))
            return false;
        if (kind == JOB_DESTROY) {
            task_persist(job->task);
            vm_cut_power(job->vm);
        } else if (is_for_client(kind) && !vm_check_not_frozen(job->vm, error)) {
            return false;
        }
    }
    return true;
}

static bool fail_removed(GError **error, Entry *entry)
{
    return fail(error, TINE_ERROR_NOT_FOUND, "the VM '%s' has just been removed", entry->name);
}

/* `job->entry` is set only while the job has the lock. */
static bool acquire(Job *job, JobKind kind, Entry *found, GError **error)
{
    for (;;) {
        if (!job->lock || !await_lock(job, kind, error))
            return fail_context(error, "cannot use '%s'", found->name);
        job->entry = catalog_get(engine_catalog(job->engine), found->id);
        if (!job->entry)
            return fail_removed(error, found);
        if (kind == JOB_DESTROY || vm_state(job->vm) == VM_NEW)
            return true;

        MachineEnd end = check_unrecorded_end(job);
        bool is_nested = lock_is_nested(job->lock);
        if (is_nested && end == MACHINE_RUNNING)
            return true;
        if (!is_nested && (end != MACHINE_REBOOTED || kind == JOB_EVENT))
            return record_end(job, end, error) ||
                   fail_context(error, "cannot record what became of '%s'", found->name);

        /* It is for the outer job to deal with this end, or for a JOB_EVENT. */
        g_clear_pointer(&job->entry, entry_unref);
        lock_yield(job->lock);
        vm_notify(job->vm, VM_EVENT_EXITED);
    }
}

Job *job_begin(Engine *engine, const char *reference, JobKind kind, Task *task, GError **error)
{
    g_autoptr(Entry) found = catalog_resolve(engine_catalog(engine), reference, KIND_VM, error);
    if (!found)
        return NULL;
    g_autoptr(Job) job = g_new(Job, 1);
    *job = (Job){.engine = engine, .task = task, .vm = engine_find_vm(engine, found->id)};
    if (!job->vm) {
        fail_removed(error, found);
        return NULL;
    }
    job->lock =
        lock_request(engine_locks(engine), (LockKey){LOCK_VM, found->id}, kind, task, error);
    if (!acquire(job, kind, found, error))
        return NULL;
    job->resets_idle_time = is_for_client(kind);
    return g_steal_pointer(&job);
}

void job_end(Job *job)
{
    if (job->vm && job->resets_idle_time)
        link_note_use(job->vm->link);
    if (job->vm && job->entry && !lock_is_nested(job->lock))
        vm_follow_record(job->vm, job->entry->vm);
    g_clear_pointer(&job->lock, lock_release);
    g_clear_pointer(&job->entry, entry_unref);
    g_clear_pointer(&job->vm, vm_unref);
    g_free(job);
}
