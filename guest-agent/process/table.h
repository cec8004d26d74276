/* The processes that the agent knows, oldest first. Loop thread only, except where noted. */
#pragma once

#include "guest-agent/core/loop.h"
#include "guest-agent/process/process.h"

/* Takes over those that an earlier agent left in the records. */
void table_load(void);

Process *table_start(const Agent__Start *start, Failure *failure);
Process *table_find(uint64_t id, Failure *failure);

/* NULL past the last. */
Process *table_at(size_t index);

/* Waking this makes the image's folder and starts its ENTRYPOINT and CMD, if that has not been done
 * since the boot. The program is a process like any that Exec detaches. */
extern Job entrypoint_job;

/* Any thread may call these. The job is due until it has run in this boot. */
bool entrypoint_exists(void);
bool entrypoint_is_due(void);
