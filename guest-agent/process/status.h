/* How a process ended. */
#pragma once

#include "guest-agent/process/ledger.h"
#include "guest-agent/wire/agent.pb-c.h"

/* For a process that has exited: completes its record, and reaps it if it is the agent's child. */
void status_collect(Record *record);

Agent__Exit status_describe(const Record *record);
