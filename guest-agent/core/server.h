/* The guest's end of the link. There is one. Calls need the loop's lock. */
#pragma once

#include "guest-agent/core/worker.h"

/* A request is served either by steps on the loop, or by work on a thread. A table of these ends
 * with one that is zeroed. */
typedef struct {
    Agent__Request__KindCase kind;
    StreamStep step;
    Work work;
} Handler;

/* Answers the host on the non-blocking `fd`. `tables` ends with NULL. */
void server_start(int fd, const Handler *const *tables);

/* Ends the program once all that is queued has been written. */
void server_exit_when_flushed(void);
