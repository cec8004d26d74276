/* The inside of an Engine, for the files that implement engine.h.
 *
 * Locking. A VM's turn, keyed by its id, guards its Vm and the changing of its entry. `lock` guards
 * only the table, is never held across anything that blocks, and so may be taken by the loop.
 *
 * Crashes. An operation first makes what it needs, then commits, then removes what is no longer
 * needed. The commit is the one moment at which it takes effect; recovery removes whatever no entry
 * names, and resumes whatever an entry says is running. */
#pragma once

#include "cow-store/base/text.h"
#include "engine/engine.h"
#include "engine/operations/lifecycle/suspend-all.h"
#include "engine/background/timers.h"
#include "engine/core/lock.h"
#include "engine/core/holds.h"
#include "engine/background/collector.h"
#include "engine/vm/vm.h"
#include "snapshot/catalog.h"

typedef struct Mover Mover;

struct Engine {
    GSource *reaper;
    Platform *platform;
    Catalog *catalog;
    Turns *turns;
    Holds *holds;
    Mover *mover;
    Timers *timers;
    Janitor *janitor;
    struct Patrol *patrol;
    Revival *revival;
    _Atomic Record__Accelerator accelerator;
    atomic_uint refusals;          /* of starts */
    atomic_bool has_failed_repair; /* for the patrol to try again */

    pthread_mutex_t lock;
    GHashTable *vms;     /* id -> Vm, for each VM entry and each that is being made */
    GThreadPool *chores; /* ids of VMs that need attention; NULL while closing */
};

/* Adds a Vm to the table. */
Vm *engine_add_vm(Engine *engine, const VmSpec *spec, GError **error);

/* Has a chore look at the VM's process and bell. Any thread may call; it does not block. */
void engine_attend_vm(Engine *engine, Vm *vm);
void engine_attend_id(Engine *engine, const char *vm_id);

/* Whether an entry still has this id. It needs no turn. */
bool engine_has_entry(Engine *engine, const char *id);

/* With the VM's turn. NULL if it has been removed. */
Vm *engine_get_vm(Engine *engine, const char *id);

/* With the VM's turn, once no entry names it. */
void engine_discard_vm(Engine *engine, Vm *vm);

/* A VM's id -> the Tree of the memory image that it maps. It needs no VM's turn. */
GHashTable *engine_list_mapped_images(Engine *engine);

/* For how long the VM has had no call, command or traffic. It needs no turn, and does not block. */
int64_t engine_idle_us(Engine *engine, const char *id);

/* Fails unless the process can open what an engine needs to start, and to adopt that many VMs. */
bool engine_check_descriptors(size_t running_vms, GError **error);

/* Brings processes, disks and entries back into agreement after a restart. */
bool engine_recover(Engine *engine, GError **error);
