/* A bounded set of threads for blocking work. They start as they are needed, and last as long as
 * the pool, because the programs that a thread starts are tied to it. */
#pragma once

#include <glib.h>

#include "cow-store/base/loop.h"

typedef struct Pool Pool;

Pool *pool_new(GMainContext *context, unsigned thread_limit);

/* Waits for the work that is left. */
void pool_free(Pool *pool);

/* Runs `work` on one of the threads, in its turn, and then `done` on the loop. */
void pool_run(Pool *pool, LoopFunc work, LoopFunc done, void *data);
