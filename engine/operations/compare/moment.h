/* A moment is a snapshot that the catalog need not list. It lasts as long as its Entry is held, and
 * a crash leaves nothing of it but pages for the collector. Calls block. */
#pragma once

#include "engine/engine-private.h"

/* A snapshot itself, or else the present of a VM in any state, which goes on as it was. */
Entry *moment_take(Engine *engine, Entry *source, Task *task, GError **error);

/* The present of a Vm whose turn the caller has. `source` is its entry, or a stand-in. */
Entry *moment_capture(Engine *engine, Vm *vm, const Record__Entry *source, GError **error);

/* Starts a VM that no entry names from a moment, with a disk if it has none. An `event` of NULL
 * leaves the guest as it was, and `hostname` may be NULL. Returns what it was started from. */
Launch *moment_start(Entry *moment, Vm *vm, const char *event, const char *hostname, Task *task,
                     GError **error);
