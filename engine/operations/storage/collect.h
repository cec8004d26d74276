/* Freeing what nothing needs, for `gc` and for the collector in the background. Calls block. */
#pragma once

#include "engine/core/core.h"
#include "engine/operations/storage/retention.h"
#include "engine/operations/storage/storage.h"

/* Removes automatic snapshots, and returns their names, oldest first. `among` is a set of ids that
 * narrows it down, or NULL. */
GStrv prune_snapshots(Engine *engine, Surplus wanted, GHashTable *among, GError **error);

/* After a VM's history has grown, or its limits have changed. The operation has succeeded by then,
 * so a failure is only logged, and left to a later round. */
void prune_history(Engine *engine, const Record__Vm *vm);

Lock *engine_lock_store(Engine *engine, Task *task, GError **error);

/* Which memory images go. Those that a VM maps never do. */
typedef enum {
    SWEEP_GENTLE,   /* those of no entry, unless a suspended VM may soon want them */
    SWEEP_THOROUGH, /* those of no entry */
    SWEEP_CACHE,    /* all */
} Sweep;

/* With that lock, once snapshots have been pruned. Sets the freed bytes of `collection`. */
bool collect_garbage(Engine *engine, Sweep sweep, Collection *collection, Task *task,
                     GError **error);
