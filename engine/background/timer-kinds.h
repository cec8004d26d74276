/* What each of a VM's timers waits for, and what it then does. */
#pragma once

#include "engine/core/job.h"

#define TIMER_NEVER INT64_MAX

typedef struct {
    const char *verb;
    /* Zero while the timer is off. */
    uint64_t (*period_ms)(const Record__Schedule *schedule);
    /* At most 0 once it is due, and TIMER_NEVER in a state in which it does not run. It needs no
     * turn, and does not block. */
    int64_t (*remaining_us)(Engine *engine, Entry *vm);
    /* After a success it is no longer due. */
    bool (*fire)(Job *job, GError **error);
} Timer;

/* Of those that are due together, the first fires first. It ends with one that has no verb. */
extern const Timer timer_kinds[];
