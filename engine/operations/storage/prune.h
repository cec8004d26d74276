/* Removing the automatic snapshots that nothing needs. Calls block; any thread may call. */
#pragma once

#include "engine/engine-private.h"
#include "engine/operations/storage/retention.h"

/* Returns their names, oldest first. `among` is a set of ids that narrows it down, or NULL. */
GStrv prune_snapshots(Engine *engine, Surplus wanted, GHashTable *among, GError **error);

/* After a VM's history has grown, or its limits have changed. The operation has succeeded by then,
 * so a failure is only logged, and left to a later round. */
void prune_history(Engine *engine, const Record__Vm *vm);
