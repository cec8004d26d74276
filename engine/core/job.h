/* One operation on one VM, with the VM's turn. Calls block. */
#pragma once

#include "engine/core/draft.h"
#include "engine/engine-private.h"

typedef struct {
    Engine *engine;
    Task *task;
    Turn *turn;
    Vm *vm;
    Entry *entry; /* the VM's, kept current by job_commit() */
    bool is_use;  /* somebody asked for it, so the VM is not idle */
} Job;

/* Waits for the turn, then deals with whatever has happened to the VM's process meanwhile, so that
 * the entry is true. With a task, it counts as use of the VM. */
Job *job_begin(Engine *engine, const char *reference, Task *task, GError **error);

/* The two halves of that, which do not count so. With a task, the first gives up on a VM whose QEMU
 * is frozen. */
Job *job_take(Engine *engine, const char *reference, Task *task, GError **error);
bool job_settle(Job *job, GError **error);

/* Takes the turn next, for an operation that ends the VM's process. It interrupts whoever has the
 * turn and, if that is not enough, kills the process. */
Job *job_seize(Engine *engine, const char *reference, Task *task, GError **error);

/* Like job_begin(), but it may borrow the turn of a job that is waiting for the guest. So it must
 * ask nothing of the guest, and leave the VM's process and disk in place. That process may be one
 * that the entry does not name yet. */
Job *job_borrow(Engine *engine, const char *reference, Task *task, GError **error);

/* job_begin() for the engine's own chores. If the VM's disk has stalled, it waits until the request
 * is due again, and may then borrow the turn of a job that is waiting for the paused guest. */
Job *job_begin_chore(Engine *engine, const char *id, GError **error);

/* Ends a loan of the job's turn, which only a VM that has a process may make. Drafts that borrow
 * from the old entry are void afterwards. */
void job_reclaim(Job *job);

void job_end(Job *job);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Job, job_end)

/* Before claiming a name that a user chose: waits for any operation that has claimed it, since that
 * may yet fail. End `*turn` after freeing the claim. Without a name it stays NULL. */
bool engine_await_name(Engine *engine, Kind kind, const char *name, Turn **turn, Task *task,
                       GError **error);

/* Drafts that borrow from the old entry are void afterwards. */
bool job_commit(Job *job, const VmDraft *draft, GError **error);

/* Fails with TINE_ERROR_WRONG_STATE, and says what would make the VM run. */
bool job_require_running(const Job *job, GError **error);

/* Replaces the agent of a VM that was adopted from an earlier release. A guest that cannot take the
 * new one goes on with the old, so this fails only if it is cancelled. */
bool job_upgrade_agent(Job *job, GError **error);

/* Ends an operation: with the VM's entry, or with "cannot VERB 'NAME': " before the error. */
Entry *job_conclude(const Job *job, bool succeeded, const char *verb, GError **error);

/* Starts a VM that has no process, on its saved disk or its live one, and commits that. `event` is
 * for its hooks. On failure the VM is as it was. */
bool job_launch_vm(Job *job, const Launch *launch, const char *event, GError **error);

/* The same, from what its own entry has. */
bool job_start_vm(Job *job, bool cold, const char *event, GError **error);

/* Removes the VM, whatever its state. `detail` is for the audit record, and may be NULL. */
bool job_remove_vm(Job *job, const char *detail, GError **error);

/* Ends the VM's process and commits it as stopped or, given a `failure`, as failed. */
bool job_halt_vm(Job *job, const char *failure, GError **error);
