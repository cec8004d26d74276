/* The guest's end of the link. There is one. Calls need the loop's lock. */
#pragma once

#include "guest-agent/core/stream.h"

/* Answers the host on the non-blocking `fd`. */
void server_start(int fd, StreamChooser choose);

/* Ends the program once all that is queued has been written. */
void server_exit_when_flushed(void);
