/* Making, changing, reaching and removing VMs. The rules at the top of engine.h apply. */
#pragma once

#include "engine/link/link.h"
#include "engine/operations/network/policy.h"
#include "engine/vm/console.h"

/* Starting VMs. Each returns when they are ready; on failure no new VM remains. */

typedef struct {
    Record__Schedule own;
    bool no_idle_suspend; /* leaves out the one part of the source's that is inherited */
} ScheduleOptions;

typedef struct {
    const char *source; /* an image or a snapshot; NULL for `base` */
    const char *name;
    uint64_t memory_bytes; /* 0 keeps the source's, as for the next three */
    uint32_t cpus;
    uint64_t disk_bytes;
    Record__Accelerator accelerator;
    const char *cpu_model; /* may be empty */
    bool nested;
    bool cold;
    GHashTable *labels;
    PolicyOptions policy;
    ScheduleOptions schedule;
    bool leased; /* if the caller leaves it, the next engine removes it */
} CreateOptions;

Entry *engine_create(Engine *engine, const CreateOptions *options, Task *task, GError **error);

typedef struct {
    const char *source; /* a VM or a snapshot */
    uint32_t count;     /* 0 means 1 */
    const char *name;
    const char *prefix;
    bool exact;
    GHashTable *labels;
    PolicyOptions policy;
    ScheduleOptions schedule;
} ForkOptions;

/* The new VMs' entries. `*snapshot` is what they started from. */
GPtrArray *engine_fork(Engine *engine, const ForkOptions *options, Entry **snapshot, Task *task,
                       GError **error);

/* Changing one VM. The first two return the snapshot, and the others the VM. */

Entry *engine_snapshot(Engine *engine, const char *reference, const char *name, GHashTable *labels,
                       Task *task, GError **error);
Entry *engine_checkpoint(Engine *engine, const char *reference, const char *command, Task *task,
                         GError **error);
Entry *engine_suspend(Engine *engine, const char *reference, Task *task, GError **error);
Entry *engine_resume(Engine *engine, const char *reference, bool cold, Task *task, GError **error);
Entry *engine_stop(Engine *engine, const char *reference, bool force, Task *task, GError **error);
Entry *engine_rollback(Engine *engine, const char *reference, const char *snapshot, bool discard,
                       Task *task, GError **error);
Entry *engine_undo(Engine *engine, const char *reference, Task *task, GError **error);

/* `clear` names fields of a schedule, and ends with NULL. Those of `set` that are zero stay. */
Entry *engine_change_schedule(Engine *engine, const char *reference, const char *const *clear,
                              const Record__Schedule *set, Task *task, GError **error);

/* Between these two, no VM is made, resumed or woken. They nest, and do not block. */
void engine_refuse_starts(Engine *engine);
void engine_allow_starts(Engine *engine);

/* Call it while starts are refused. With `hibernate`, the next engine resumes the VMs that ran. It
 * goes on after a failure, and reports the first. */
bool engine_suspend_all(Engine *engine, bool hibernate, Task *task, GError **error);

/* Resumes the VMs that an earlier engine hibernated. One that does not start is logged, and stays
 * as it is. */
void engine_resume_hibernated(Engine *engine, Task *task);

/* Removes an entry of any kind, and returns it as it was. */
Entry *engine_remove(Engine *engine, const char *reference, bool force, Task *task, GError **error);

/* Reaching into a VM. These take no job lock while it runs, so a snapshot holds up no command. */

/* A reference to a VM's link, if it runs and nothing is about to end that. Does not block. */
Link *engine_link_if_ready(Engine *engine, const char *reference);

/* Failing that, this waits for the operation under way, and gives the link or the reason. With
 * `wake`, it resumes a VM that is suspended. */
Link *engine_link(Engine *engine, const char *reference, bool wake, Task *task, GError **error);

/* A constant that says why a running VM's guest stands still, or NULL. Does not block. */
const char *engine_pause_reason(Engine *engine, const char *id);

/* A reference to the console of a VM in any state. Does not block. */
Console *engine_console(Engine *engine, const char *reference, GError **error);
