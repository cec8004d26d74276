/* One operation on one VM, with the VM's turn. Calls block. */
#pragma once

#include "engine/draft.h"
#include "engine/engine-private.h"

typedef struct {
    Engine *engine;
    Task *task;
    Turn *turn;
    Vm *vm;
    Entry *entry; /* the VM's, kept current by job_commit() */
} Job;

/* Waits for the turn, then deals with whatever has happened to the VM's process meanwhile, so that
 * the entry is true. */
Job *job_begin(Engine *engine, const char *reference, Task *task, GError **error);

/* Only waits for the turn. */
Job *job_take(Engine *engine, const char *reference, Task *task, GError **error);

/* The same, but first cancels whoever has it, who may be waiting on a hung guest. */
Job *job_seize(Engine *engine, const char *reference, Task *task, GError **error);

void job_end(Job *job);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Job, job_end)

/* Drafts that borrow from the old entry are void afterwards. */
bool job_commit(Job *job, const VmDraft *draft, GError **error);

/* Fails with TINE_ERROR_WRONG_STATE, and says what would make the VM run. */
bool job_require_running(const Job *job, GError **error);

/* Ends an operation: with the VM's entry, or with "cannot VERB 'NAME': " before the error. */
Entry *job_conclude(const Job *job, bool succeeded, const char *verb, GError **error);

/* Starts a VM that has no process, on its saved disk or its live one, and commits that. `event` is
 * for its hooks. On failure the VM is as it was. */
bool job_launch_vm(Job *job, const Launch *launch, const char *event, GError **error);

/* The same, from what its own entry has. */
bool job_start_vm(Job *job, bool cold, const char *event, GError **error);

/* Ends the VM's process and commits it as stopped or, given a `failure`, as failed. */
bool job_halt_vm(Job *job, const char *failure, GError **error);
