/* The engine of one home: everything that Tine does to VMs, snapshots and images.
 *
 * Calls block unless they say otherwise, so keep them off the loop thread, which must be running.
 * Any number of threads may call at once. A `reference` is a name, an id or a unique prefix of one.
 * An empty string means the same as NULL. Labels map strings to strings, and may be NULL. Entries
 * and arrays that are returned belong to the caller. Errors are complete: they name what failed. */
#pragma once

#include "cow-store/base/task.h"
#include "engine/audit/reader.h"
#include "engine/audit/watch.h"
#include "engine/vm/console.h"
#include "engine/host/home-folder.h"
#include "engine/link/sleep.h"
#include "engine/network/secrets/vault.h"
#include "snapshot/entry.h"

typedef struct Engine Engine;

/* Sets up the process for an engine. Call it before there is a second thread. */
void engine_prepare_process(void);

/* Takes the home's lock, or fails with TINE_ERROR_HOME_IN_USE, and adopts the VMs that are running.
 * `loop` must be run by the process's main thread, which must start no program: the engine reaps
 * that thread's children. So call this, like the rest, from another thread. */
Engine *engine_open(const char *home, GMainContext *loop, GError **error);

/* As in home-folder.h. An engine whose home is not in place must be closed. */
HomeState engine_home_state(Engine *engine);
char *engine_locate_home(Engine *engine);

/* After all other calls have returned, and while the loop still runs. VMs run on, unless the home
 * has been deleted. */
void engine_close(Engine *engine);

/* Starting VMs. Each returns when they are ready; on failure no new VM remains. */

typedef struct {
    Record__Policy added; /* to the source's */
    bool no_network;      /* leaves out the source's rules and secrets */
} PolicyOptions;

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

/* `revoke` ends with NULL. */
Entry *engine_change_policy(Engine *engine, const char *reference, const char *const *revoke,
                            const Record__Policy *added, Task *task, GError **error);

/* `clear` names fields of a schedule, and ends with NULL. Those of `set` that are zero stay. */
Entry *engine_change_schedule(Engine *engine, const char *reference, const char *const *clear,
                              const Record__Schedule *set, Task *task, GError **error);

/* Between these two, no VM is made, resumed or woken. They nest, and do not block. */
void engine_refuse_starts(Engine *engine);
void engine_allow_starts(Engine *engine);

/* Call it while starts are refused. With `hibernate`, the next engine resumes the VMs that ran. It
 * goes on after a failure, and reports the first. */
bool engine_suspend_all(Engine *engine, bool hibernate, Task *task, GError **error);

/* Removes an entry of any kind, and returns it as it was. */
Entry *engine_remove(Engine *engine, const char *reference, bool force, Task *task, GError **error);

/* Reaching into a VM. */

/* A reference to a VM's link, if it runs and nothing is about to end that. Does not block. */
Link *engine_link_if_ready(Engine *engine, const char *reference);

/* Failing that, this waits for the operation under way, and gives the link or the reason. With
 * `wake`, it resumes a VM that is suspended. */
Link *engine_link(Engine *engine, const char *reference, bool wake, Task *task, GError **error);

/* A constant that says why a running VM's guest stands still, or NULL. Does not block. */
const char *engine_pause_reason(Engine *engine, const char *id);

/* A reference to the console of a VM in any state. Does not block. */
Console *engine_console(Engine *engine, const char *reference, GError **error);

typedef struct {
    uint32_t port;
    const char *listen; /* a shared HOST:PORT */
    bool unix_socket;
} ForwardOptions;

/* Returns the VM. `*forward` points into that entry. */
Entry *engine_add_forward(Engine *engine, const char *reference, const ForwardOptions *options,
                          const Record__Forward **forward, Task *task, GError **error);
bool engine_remove_forward(Engine *engine, const char *reference, uint32_t port, Task *task,
                           GError **error);

/* These last as long as the engine. */
Vault *engine_vault(Engine *engine);
Audit *engine_audit(Engine *engine);

/* Audit records. These two take a VM, a snapshot or a removed VM. */

AuditReader *engine_read_audit(Engine *engine, const char *reference, GError **error);
AuditReader *engine_read_capture(Engine *engine, const char *reference, GError **error);

/* These two are for the loop thread. Without a reference, the first watches every VM. */

AuditWatch *engine_watch_audit(Engine *engine, const char *reference, GSourceFunc ready, void *data,
                               GError **error);
GBytes *engine_list_denials(Engine *engine, const char *reference, uint64_t process_id,
                            GError **error);

/* Looking. These three do not block, so the loop thread may call them. */

/* Entries of `kinds` that have all of `labels`, oldest first. */
GPtrArray *engine_list(Engine *engine, Kind kinds, GHashTable *labels);
Entry *engine_inspect(Engine *engine, const char *reference, GError **error);

typedef struct {
    Record__Accelerator accelerator; /* ANY until it has been probed */
    uint32_t running_vms;
    uint64_t store_bytes;
} EngineStatus;

EngineStatus engine_status(Engine *engine);

typedef enum {
    VERDICT_OK,
    VERDICT_WARNING,
    VERDICT_PROBLEM,
} Verdict;

typedef struct {
    const char *subject;
    Verdict verdict;
    char *detail;
} Finding;

/* Checks the host. The array frees its Findings. */
GPtrArray *engine_diagnose(Engine *engine, Task *task);
