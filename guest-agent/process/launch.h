/* From a request to a running child. */
#pragma once

#include "guest-agent/process/ledger.h"
#include "guest-agent/process/log.h"

/* Fills `record` but for its id, and keeps the command in `log`. Returns a pidfd, or -1, in which
 * case the descriptors in `record` are still the caller's to close. `report` is as for spawn(). */
int launch(uint64_t id, const Agent__Start *start, Record *record, Log *log, int report,
           Failure *failure);
