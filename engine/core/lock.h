/* Locks for work that lasts, such as a job on a VM. Waiters are served in order, and stop waiting
 * when their task is cancelled. Any thread may call, and must itself release what it locks. */
#pragma once

#include "cow-store/base/task.h"

/* The lock order. A thread that holds a lock may take only those of the same or a later class, and
 * the same class only for VMs that it is making. No mutex is held while it waits for one. */
typedef enum {
    LOCK_VM_NAME,       /* by name: the making of a VM with a name that a user chose */
    LOCK_SNAPSHOT_NAME, /* the same for a snapshot */
    LOCK_IMAGE_BUILD,   /* by name: the building of a built-in image */
    LOCK_KVM_PROBE,     /* the test of KVM */
    LOCK_SHARED_BOOT,   /* by its key: the boot that an image's VMs share */
    LOCK_STORE,         /* work on the whole store: collecting, checking, compacting, measuring */
    LOCK_VM,            /* by id: the VM's job lock, which guards its Vm and changes to its entry */
    LOCK_PRUNE,         /* the removal of automatic snapshots */
    LOCK_CLASS_COUNT,
} LockClass;

typedef struct {
    LockClass class;
    const char *name; /* NULL in a class that has one lock */
} LockKey;

/* What a job does to its VM. With the phase of the job that has the lock, this decides when it may
 * begin: lock.c has the table. */
typedef enum {
    /* Anything. This is the usual kind. */
    JOB_MODIFY,
    /* Asks nothing of the guest, and leaves its process and disk in place: a snapshot, for one. */
    JOB_HOST_ONLY,
    /* Deals with what has happened to the VM. Only this kind boots a guest that has rebooted. */
    JOB_EVENT,
    /* Resumes a guest whose disk has stalled, for which another job may be waiting. */
    JOB_DISK_RETRY,
    /* Ends the VM's process by force. It goes first, and after a second cancels the job under way.
     */
    JOB_DESTROY,
    JOB_KIND_COUNT,
} JobKind;

/* What the job that has the lock is doing. While it waits for the guest, which may hang, a job of a
 * compatible kind can run inside it. That one is *nested*. */
typedef enum {
    PHASE_WORKING,
    PHASE_AWAITING_AGENT,
    PHASE_AWAITING_POWER, /* a boot or a shutdown */
    PHASE_COUNT,
} JobPhase;

enum {
    /* For one lock, and of each kind, so that a flood of one kind shuts out no other. */
    LOCK_WAITERS_MAX = 1024
};

typedef struct LockTable LockTable;
typedef struct Lock Lock;

LockTable *lock_table_new(void);
void lock_table_free(LockTable *table);

/* Blocks until nobody holds or waits for a lock. After `grace_ms` it cancels their tasks. */
void lock_table_drain(LockTable *table, unsigned grace_ms);

/* Blocks until the lock is the caller's alone, or `task` is cancelled. */
Lock *lock_take(LockTable *table, LockKey key, Task *task, GError **error);

/* The same in two steps, for a job. The first does not block, and refuses only a waiter with a
 * task. The second returns false at `deadline_us`, or when the task is cancelled. Release it either
 * way. */
Lock *lock_request(LockTable *table, LockKey key, JobKind kind, Task *task, GError **error);
bool lock_wait(Lock *lock, int64_t deadline_us);

void lock_release(Lock *lock);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Lock, lock_release)

/* For the holder. Going back to PHASE_WORKING blocks until a nested job has ended. */
void lock_set_phase(Lock *lock, JobPhase phase);

/* Gives the lock up, and becomes its first waiter. A nested job becomes a JOB_MODIFY, and gets it
 * back once the outer one has ended, and any other once a JOB_EVENT or a JOB_DESTROY has had it. */
void lock_yield(Lock *lock);

bool lock_is_nested(const Lock *lock);
bool lock_has_waiters(const Lock *lock);
