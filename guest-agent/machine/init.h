/* The guest's init. Process 1 waits before it becomes that, until the host asks for the boot. By
 * then the VM has its own name, randomness and secrets, so no service starts without them. Any
 * thread may call. */
#pragma once

#include "guest-agent/core/worker.h"

/* Process 1, in the agent's home. The first comes before the agent starts, and the second returns
 * once that has called for the init. */
bool init_hold(Failure *failure);
void init_await_release(void);

bool init_is_held(void);

/* These are false while the init is held. The second holds while systemd would still override a
 * hostname, and miss a signal. */
bool systemd_is_init(void);
bool systemd_is_starting(void);

bool systemd_await_start(Worker *worker, Failure *failure);
