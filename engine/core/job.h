/* One operation on one VM, with the VM's job lock. lock.h has the kinds of job. Calls block. */
#pragma once

#include "engine/core/core.h"
#include "engine/core/draft.h"

typedef struct Job {
    Engine *engine;
    Task *task;
    Lock *lock;
    Vm *vm;
    Entry *entry;          /* the VM's, kept current by job_commit() */
    bool resets_idle_time; /* as it ends; set unless the kind is the engine's own */
} Job;

/* Waits for the lock, and gives up on a VM whose QEMU is frozen. A JOB_DESTROY kills that QEMU
 * instead, and takes the VM as it finds it.
 *
 * For the other kinds, an end of the VM's process is first recorded, so that the entry is true. A
 * guest that has rebooted is left to a JOB_EVENT to boot, and the others wait for that. A nested
 * job may find a process that the entry does not name yet, and recovery finds a VM_NEW as it is. */
Job *job_begin(Engine *engine, const char *reference, JobKind kind, Task *task, GError **error);

void job_end(Job *job);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Job, job_end)

/* Put these around each wait for the guest, so that one which hangs holds up no snapshot. A nested
 * job may commit meanwhile, so drafts that borrow from the old entry are void afterwards. */
void job_begin_wait(Job *job, JobPhase phase);
void job_end_wait(Job *job);

/* Drafts that borrow from the old entry are void afterwards. */
bool job_commit(Job *job, const VmDraft *draft, GError **error);

/* Ends the VM's process, and commits it as stopped or, given a `failure`, as failed. */
bool job_halt_vm(Job *job, const char *failure, GError **error);

/* Whether the guest has rebooted, and is yet to be booted again. */
bool job_needs_reboot(const Job *job);

/* Fails with TINE_ERROR_WRONG_STATE, and says what would make the VM run. */
bool job_require_running(const Job *job, GError **error);

/* An operation's result: the VM's entry, or NULL with "cannot VERB 'NAME': " before the error. */
Entry *job_result(const Job *job, bool succeeded, const char *verb, GError **error);
