/* Runs the work that the engine does unasked, when it is due. Each piece gets a thread of its own
 * while it runs, so one that waits for a VM that hangs delays no other. Any thread may call, and
 * only scheduler_wait() blocks. */
#pragma once

#include "cow-store/base/task.h"

typedef struct Engine Engine;
typedef struct Scheduler Scheduler;

typedef struct {
    Scheduler *scheduler;
    Engine *engine;
    const char *vm_id; /* empty for work that is not about one VM */
    void *data;
    Task *task; /* a new one for each run, which scheduler_stop() cancels */
} Work;

/* Returns the delay in microseconds until it is to run again, or TIME_NEVER. */
typedef int64_t (*WorkFunc)(const Work *work);

Scheduler *scheduler_new(Engine *engine);

/* Has `function` run after `delay_us`. `vm_id` may be NULL.
 *
 * A function runs for one VM only once at a time. If it is waiting already, it keeps its time. If
 * it is running, it will run again: after the delay that it returns, or failing that after this
 * one. */
void scheduler_add(Scheduler *scheduler, WorkFunc function, const char *vm_id, void *data,
                   int64_t delay_us);

/* Cancels what is running, drops what is waiting, and ignores what is added from now on. */
void scheduler_stop(Scheduler *scheduler);

/* After that: returns once nothing runs. */
void scheduler_wait(Scheduler *scheduler);
void scheduler_free(Scheduler *scheduler);
