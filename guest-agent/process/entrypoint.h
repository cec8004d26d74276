/* The image's own program: its ENTRYPOINT and CMD. */
#pragma once

#include "guest-agent/core/loop.h"

/* Waking this makes the image's folder and starts its program, if that has not been done since the
 * boot. The program is a process like any that Exec detaches. */
extern Job entrypoint_job;

/* Any thread may call these. The second holds until the job has run in this boot. */
bool entrypoint_exists(void);
bool entrypoint_is_due(void);
