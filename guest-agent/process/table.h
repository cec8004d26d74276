/* The processes that the agent knows, oldest first. Loop thread only. */
#pragma once

#include "guest-agent/process/process.h"

/* Takes over those in the ledger. */
void table_load(void);

Process *table_start(const Agent__Start *start, Failure *failure);
Process *table_find(uint64_t id, Failure *failure);

/* NULL past the last. */
Process *table_at(size_t index);
