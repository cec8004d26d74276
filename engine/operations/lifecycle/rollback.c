/* A rollback is one commit, after which the VM is suspended in the other state, and then a resume.
 * If that fails, both states are safe in the store.
 *
 * Rollbacks and checkpoints each put a snapshot on the VM's stack, and an undo takes one off. */
#include "cow-store/base/fault.h"
#include "engine/core/reservation.h"
#include "engine/operations/lifecycle/power.h"
#include "engine/core/pending-snapshot.h"
#include "engine/operations/storage/prune.h"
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

/* The array borrows the ids. */
static GPtrArray *next_undo_stack(const Record__Vm *vm, RollbackMode mode, const Shot *shot)
{
    GPtrArray *stack = g_ptr_array_new();
    if (mode == ROLLBACK_DISCARD)
        return stack;
    for (size_t i = 0; i < vm->n_undo; i++)
        g_ptr_array_add(stack, vm->undo[i]);
    if (mode == ROLLBACK_UNDO)
        g_ptr_array_remove_index(stack, stack->len - 1);
    else
        g_ptr_array_add(stack, shot->entry.id);
    if (stack->len > MAX_UNDO_DEPTH)
        g_ptr_array_remove_index(stack, 0);
    return stack;
}

/* Returns once the VM's entry has the target's state. */
static Remains *switch_to(Job *job, Entry *target, RollbackMode mode, GError **error)
{
    /* From here on commands wait. One that came after the target's removal must not be undone. */
    job->vm->ready = false;
    g_autoptr(Entry) present = catalog_get(job->engine->catalog, target->id);
    if (!present) {
        fail(error, TINE_ERROR_NOT_FOUND, "the snapshot '%s' has just been removed", target->name);
        return NULL;
    }
    g_autoptr(Shot) shot = NULL;
    if (mode != ROLLBACK_DISCARD) {
        ShotOptions options = {.automatic = true, .mode = CAPTURE_AND_HOLD};
        shot = shot_take(job->engine, job->vm, job->entry, &options, error);
        if (!shot)
            return NULL;
    }

    g_autoptr(GPtrArray) undo = next_undo_stack(job->entry->vm, mode, shot);
    VmDraft draft;
    vm_draft_init(&draft, job->entry);
    vm_draft_set_saved(&draft, target);
    draft.vm.undo = (char **)undo->pdata;
    draft.vm.n_undo = undo->len;
    g_autoptr(Entry) saved = shot ? shot_commit(shot, job, &draft, error) : NULL;
    if (shot ? !saved : !task_check(job->task, error) || !job_commit(job, &draft, error))
        return NULL;
    task_persist(job->task); /* or a client that hung up would leave the VM suspended */
    fault_point("rollback.committed");
    Remains *remains = vm_shed(job->vm, "the VM was rolled back");
    trail_note_lifecycle(job->vm->trail, "rolled_back", target->name);
    return remains;
}

static bool roll_back(Job *job, Entry *target, RollbackMode mode, GError **error)
{
    g_autoptr(Hold) hold = hold_entry(job->engine->holds, target, error);
    if (!hold)
        return false;
    const Record__Snapshot *snapshot = target->snapshot;
    Content content = content_from_record(snapshot->content);
    g_autoptr(Booking) booking = engine_book_start(job->engine, job->entry, error);
    if (!booking)
        return false;
    /* A target that is damaged, or that this host cannot run, shows here, before any harm. */
    if (!quarantine_check_content(job->engine->platform, &content, error))
        return false;
    g_autoptr(Launch) launch =
        launch_prepare(job->engine->platform, snapshot->profile, &content, 1, job->task, error);
    g_autoptr(Remains) remains = launch ? switch_to(job, target, mode, error) : NULL;
    if (!remains)
        return false;
    return job_launch_vm(job, launch, "rollback", error) ||
           fail_context(error, "it now has the state of '%s', but did not start", target->name);
}

Entry *engine_rollback(Engine *engine, const char *reference, const char *snapshot, bool discard,
                       Task *task, GError **error)
{
    g_autoptr(Job) job = job_begin(engine, reference, task, error);
    if (!job)
        return NULL;
    g_autoptr(Entry) target = catalog_resolve(engine->catalog, snapshot, KIND_SNAPSHOT, error);
    RollbackMode mode = discard ? ROLLBACK_DISCARD : ROLLBACK_KEEP;
    return job_conclude(job, target && roll_back(job, target, mode, error), "roll back", error);
}

static Entry *checkpoint(Job *job, const char *command, GError **error)
{
    if (!job_wake(job, error))
        return NULL;
    ShotOptions options = {.automatic = true, .occasion = RECORD__OCCASION__OCCASION_CHECKPOINT};
    g_autoptr(Shot) shot = shot_take(job->engine, job->vm, job->entry, &options, error);
    if (!shot)
        return NULL;
    g_autofree char *note =
        g_utf8_substring(command, 0, MIN(g_utf8_strlen(command, -1), MAX_COMMAND_CHARACTERS));
    shot->snapshot.command = note;

    g_autoptr(GPtrArray) undo = next_undo_stack(job->entry->vm, ROLLBACK_KEEP, shot);
    VmDraft draft;
    vm_draft_init(&draft, job->entry);
    draft.vm.undo = (char **)undo->pdata;
    draft.vm.n_undo = undo->len;
    return shot_go_on(shot, job, &draft, error);
}

Entry *engine_checkpoint(Engine *engine, const char *reference, const char *command, Task *task,
                         GError **error)
{
    g_autoptr(Job) job = job_begin(engine, reference, task, error);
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
    g_autoptr(Entry) target = catalog_get(job->engine->catalog, vm->undo[vm->n_undo - 1]);
    if (!target)
        return fail(error, TINE_ERROR_WRONG_STATE,
                    "the snapshot that it would go back to has been removed; 'tine tree %s' shows "
                    "those that 'tine rollback' can take",
                    job->entry->name);
    return roll_back(job, target, ROLLBACK_UNDO, error);
}

Entry *engine_undo(Engine *engine, const char *reference, Task *task, GError **error)
{
    g_autoptr(Job) job = job_begin(engine, reference, task, error);
    return job ? job_conclude(job, undo(job, error), "undo in", error) : NULL;
}
