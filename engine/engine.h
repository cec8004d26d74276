/* The engine of one home: everything that Tine does to VMs, snapshots and images. Each subject
 * has its header in operations/, and those that every server needs are included here.
 *
 * Calls block unless they say otherwise, so keep them off the loop thread, which must be running.
 * Any number of threads may call at once. A `reference` is a name, an id or a unique prefix of one.
 * An empty string means the same as NULL. Labels map strings to strings, and may be NULL. Entries
 * and arrays that are returned belong to the caller. Errors are complete: they name what failed. */
#pragma once

#include "engine/operations/audit/audit.h"
#include "engine/operations/lifecycle/lifecycle.h"
#include "engine/operations/network/ports.h"
#include "engine/operations/status/status.h"

/* Sets up the process for an engine. Call it before there is a second thread. */
void engine_prepare_process(void);

/* Takes the home's lock, or fails with TINE_ERROR_HOME_IN_USE, and adopts the VMs that are running.
 * `loop` must be run by the process's main thread, which must start no program: the engine reaps
 * that thread's children. So call this, like the rest, from another thread. */
Engine *engine_open(const char *home, GMainContext *loop, GError **error);

/* After all other calls have returned, and while the loop still runs. VMs run on, unless the home
 * has been deleted. */
void engine_close(Engine *engine);
