/* A rollback is one commit, after which the VM is suspended in the other state, and then a resume.
 * If that fails, both states are safe in the store.
 *
 * Rollbacks and checkpoints each put a snapshot on the VM's stack, and an undo takes one off. */
#include "cow-store/base/fault.h"
#include "engine/core/core.h"
#include "engine/core/pending-snapshot.h"
#include "engine/operations/lifecycle/lifecycle.h"
#include "engine/operations/lifecycle/steps.h"
#include "engine/operations/storage/collect.h"
#include "engine/vm/quarantine.h"

enum {
    MAX_UNDO_DEPTH = 100,
    MAX_COMMAND_CHARACTERS = 1000,
};

typedef enum {
    ROLLBACK_KEEP,    /* saves the present state, for an undo */
    ROLLBACK_DISCARD, /* saves nothing; what could be undone before no longer follows on */
    ROLLBACK_UNDO,    /* saves the present state, and takes the target off the stack */
} RollbackMode;

/* `saved_id` is the snapshot of the present state, if one is kept. The array borrows the ids. */
static GPtrArray *next_undo_stack(const Record__Vm *vm, RollbackMode mode, char *saved_id)
{
    GPtrArray *stack = g_ptr_array_new();
    if (mode == ROLLBACK_DISCARD)
        return stack;
    for (size_t i = 0; i < vm->n_undo; i++)
        g_ptr_array_add(stack, vm->undo[i]);
    if (mode == ROLLBACK_UNDO)
        g_ptr_array_remove_index(stack, stack->len - 1);
    else
        g_ptr_array_add(stack, saved_id);
    if (stack->len > MAX_UNDO_DEPTH)
        g_ptr_array_remove_index(stack, 0);
    return stack;
}

static void vm_draft_set_undo(VmDraft *draft, GPtrArray *stack)
{
    draft->vm.undo = (char **)stack->pdata;
    draft->vm.n_undo = stack->len;
}

static bool roll_back(Job *job, Entry *target, RollbackMode mode, GError **error)
{
    Engine *engine = job->engine;
    g_autoptr(EntryPin) pin = entry_pins_add(engine_pins(engine), target, error);
    g_autoptr(VmReservation) reservation =
        pin ? engine_reserve_start(engine, job->entry, error) : NULL;
    /* A target that is damaged, or that this host cannot run, shows here, before any harm. */
    Content content = content_from_record(target->snapshot->content);
    if (!reservation || !quarantine_check_content(engine_home(engine), &content, error))
        return false;
    g_autoptr(Launch) launch = launch_prepare(engine_platform(engine), target->snapshot->profile,
                                              &content, 1, job->task, error);
    if (!launch)
        return false;

    /* From here on commands wait. One that came after the target's removal must not be undone. */
    vm_transition(job->vm, VM_ROLLING_BACK);
    if (!engine_has_entry(engine, target->id))
        return fail(error, TINE_ERROR_NOT_FOUND, "the snapshot '%s' has just been removed",
                    target->name);
    g_autoptr(PendingSnapshot) present = NULL;
    if (mode != ROLLBACK_DISCARD) {
        SnapshotOptions options = {.automatic = true, .mode = CAPTURE_AND_HOLD};
        present = pending_snapshot_capture(engine, job->vm, job->entry, &options, error);
        if (!present || !pending_snapshot_store(present, error))
            return false;
    }

    g_autoptr(GPtrArray) undo =
        next_undo_stack(job->entry->vm, mode, present ? present->entry.id : NULL);
    VmDraft draft;
    vm_draft_init(&draft, job->entry);
    vm_draft_set_saved(&draft, target);
    vm_draft_set_undo(&draft, undo);
    g_autoptr(Entry) saved = present ? pending_snapshot_commit(present, job, &draft, error) : NULL;
    if (present ? !saved : !task_check(job->task, error) || !job_commit(job, &draft, error))
        return false;
    task_persist(job->task); /* or a client that hung up would leave the VM suspended */
    fault_point("rollback.committed");

    g_autoptr(Teardown) old_process = vm_begin_teardown(job->vm, "the VM was rolled back");
    g_clear_pointer(&present, pending_snapshot_free);
    trail_note_lifecycle(job->vm->trail, "rolled_back", target->name);
    return job_start_vm(job, launch, "rollback", error) ||
           fail_context(error, "it now has the state of '%s', but did not start", target->name);
}

Entry *engine_rollback(Engine *engine, const char *reference, const char *snapshot, bool discard,
                       Task *task, GError **error)
{
    g_autoptr(Job) job = job_begin(engine, reference, JOB_MODIFY, task, error);
    if (!job)
        return NULL;
    g_autoptr(Entry) target =
        catalog_resolve(engine_catalog(engine), snapshot, KIND_SNAPSHOT, error);
    RollbackMode mode = discard ? ROLLBACK_DISCARD : ROLLBACK_KEEP;
    return job_result(job, target && roll_back(job, target, mode, error), "roll back", error);
}

static Entry *checkpoint(Job *job, const char *command, GError **error)
{
    if (!job_wake(job, error))
        return NULL;
    SnapshotOptions options = {.automatic = true,
                               .occasion = RECORD__OCCASION__OCCASION_CHECKPOINT};
    g_autoptr(PendingSnapshot) pending =
        pending_snapshot_capture(job->engine, job->vm, job->entry, &options, error);
    if (!pending)
        return NULL;
    g_autofree char *note =
        g_utf8_substring(command, 0, MIN(g_utf8_strlen(command, -1), MAX_COMMAND_CHARACTERS));
    pending->snapshot.command = note;

    g_autoptr(GPtrArray) undo = next_undo_stack(job->entry->vm, ROLLBACK_KEEP, pending->entry.id);
    VmDraft draft;
    vm_draft_init(&draft, job->entry);
    vm_draft_set_undo(&draft, undo);
    return pending_snapshot_finish(pending, job, &draft, error);
}

Entry *engine_checkpoint(Engine *engine, const char *reference, const char *command, Task *task,
                         GError **error)
{
    g_autoptr(Job) job = job_begin(engine, reference, JOB_MODIFY, task, error);
    if (!job)
        return NULL;
    Entry *snapshot = checkpoint(job, command ?: "", error);
    if (snapshot)
        prune_history(engine, job->entry->vm);
    else
        fail_context(error, "cannot take a checkpoint of '%s'", job->entry->name);
    return snapshot;
}

static bool undo(Job *job, GError **error)
{
    const Record__Vm *vm = job->entry->vm;
    if (vm->n_undo == 0)
        return fail(error, TINE_ERROR_WRONG_STATE, "it has no rollback to undo, and no checkpoint");
    g_autoptr(Entry) target = catalog_get(engine_catalog(job->engine), vm->undo[vm->n_undo - 1]);
    if (!target)
        return fail(error, TINE_ERROR_WRONG_STATE,
                    "the snapshot that it would go back to has been removed; 'tine tree %s' shows "
                    "those that 'tine rollback' can take",
                    job->entry->name);
    return roll_back(job, target, ROLLBACK_UNDO, error);
}

Entry *engine_undo(Engine *engine, const char *reference, Task *task, GError **error)
{
    g_autoptr(Job) job = job_begin(engine, reference, JOB_MODIFY, task, error);
    return job ? job_result(job, undo(job, error), "undo in", error) : NULL;
}
