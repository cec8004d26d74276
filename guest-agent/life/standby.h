/* The standby is a service of systemd that waits for the keeper's lock, and so starts a new keeper
 * if that and the agent are killed together. systemd restarts the standby. */
#pragma once

#include "guest-agent/core/failure.h"

/* In the agent's home, before systemd starts. Writes nothing to the guest's disk. */
bool standby_install(Failure *failure);

/* The program's `standby` command. */
_Noreturn void standby_run(void);
