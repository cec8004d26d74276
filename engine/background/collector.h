/* Cleans up in the background: removes the snapshots that nothing has needed for `gc-delay`,
 * collects that long after a removal, and keeps the cache to its budget. Any thread may call. */
#pragma once

#include "engine/engine.h"
#include "engine/core/lock.h"

typedef struct Janitor Janitor;

/* It is idle until janitor_start(), which must wait until the running VMs have been adopted. */
Janitor *janitor_new(Engine *engine);
void janitor_start(Janitor *janitor);

/* Cancels the round under way, and waits for it. */
void janitor_free(Janitor *janitor);

/* Says that an entry has been removed. Does not block. */
void janitor_note_garbage(Janitor *janitor);

/* The turn to work on the whole store, for somebody who is waiting for the result. While they wait
 * for it, the janitor no longer stands aside for operations. Blocks. */
Turn *janitor_take_turn(Janitor *janitor, Task *task, GError **error);
