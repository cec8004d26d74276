/* What `gc` and the janitor both do, once snapshots have been removed. Blocks. */
#pragma once

#include "engine/operations/storage/upkeep.h"

/* Which memory images go. Those that a VM maps never do. */
typedef enum {
    SWEEP_GENTLE,   /* those of no entry, unless a suspended VM may soon want them */
    SWEEP_THOROUGH, /* those of no entry */
    SWEEP_CACHE,    /* all */
} Sweep;

/* With the turn of janitor_take_turn(). Sets the freed bytes of `collection`. */
bool collect_garbage(Engine *engine, Sweep sweep, Collection *collection, Task *task,
                     GError **error);
