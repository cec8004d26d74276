/* QEMU processes that wait for a guest, so that starting one is off a request's path. The pool
 * stocks the profiles that were used lately, refills in lulls, and empties when it is not used. Any
 * thread may call. */
#pragma once

#include "engine/vm/run.h"

RunPool *run_pool_new(Platform *platform);

/* Blocks until its processes are gone. */
void run_pool_free(RunPool *pool);

/* Says that a VM of this profile may start soon. Does not block. */
void run_pool_expect(RunPool *pool, const Record__Profile *profile);

/* A process that waits for device state: one of the pool's, or else a new one. Blocks. */
Run *run_pool_take(RunPool *pool, const Record__Profile *profile, GError **error);

/* How many processes wait, for any profile. */
size_t run_pool_count(RunPool *pool);
