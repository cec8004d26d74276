/* All that the engine does unasked. It runs on the scheduler, and engine.c sets it going. Any
 * thread may call, and nothing blocks unless it says so. */
#pragma once

#include "engine/background/scheduler.h"
#include "engine/core/job.h"

/* recovery.c. Both block. */

/* Fails unless the process can open what an engine needs to start, and to adopt that many VMs. */
bool recovery_check_descriptors(size_t running_vms, GError **error);

/* Brings processes, disks and entries back into agreement after a restart. */
bool recovery_run(Engine *engine, Scheduler *scheduler, GError **error);

/* vm-events.c: exits and reboots, stalled disks, wake requests and memory moves. */

void vm_events_schedule(Scheduler *scheduler, const char *vm_id, VmEvent event);

/* timers.c: the VMs' schedules. A timer's state is in its VM's entry, so it outlasts the engine,
 * and only idleness is counted anew. */

/* Call it at the start, and whenever a schedule has been committed. */
void timers_start(Scheduler *scheduler);

/* collector.c: removes the snapshots that nothing has needed for `gc-delay`, collects that long
 * after a removal, and keeps the cache to its budget. */

typedef struct Collector Collector;

Collector *collector_new(Engine *engine);
void collector_free(Collector *collector);

/* Only once the running VMs have been adopted. */
void collector_start(Collector *collector, Scheduler *scheduler);

/* Says that an entry has been removed. */
void collector_note_garbage(Collector *collector);

/* pool-refill.c: keeps the warm pools full, one member at a time. */

typedef struct {
    int64_t retry_after_us;
} PoolRefill;

/* `state` starts as zeros, and must outlive the scheduler's work. */
void pool_refill_start(PoolRefill *state, Scheduler *scheduler);

/* Says that a pool has been changed, or has lost a member. */
void pool_refill_request(PoolRefill *state, Scheduler *scheduler);

/* health-check.c: looks every few seconds for what no event has reported, and gives VMs back what
 * was deleted under them, in the home or in the runtime folder. */

typedef struct {
    unsigned seen_repair_count;
    char *last_failure; /* which is logged once */
} HealthCheck;

/* `check` starts as zeros, and must outlive the scheduler's work. */
void health_check_start(HealthCheck *check, Scheduler *scheduler);

/* Has job_repair() run for the VM until it succeeds. */
void health_check_repair_vm(Scheduler *scheduler, const char *vm_id);

/* Makes the VM's export and its forwards' sockets again, and has them follow a home that was
 * renamed. Blocks, and logs failures. */
void job_restore_files(Job *job);

/* The same. And if the VM's QEMU has lost what only a new process can have, this suspends and
 * resumes the VM. One that cannot be suspended runs on, and this returns false. */
bool job_repair(Job *job);
