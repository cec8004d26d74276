/* The guest's init. Process 1 does not exec the init until the host sends AwaitBoot, and until then
 * the init is said to be held. By then the VM has its own name, randomness and secrets, so no
 * service starts without them. Any thread may call. */
#pragma once

#include "guest-agent/core/worker.h"

/* For process 1, in the agent's home. It calls init_hold() before it starts the agent, and
 * init_await_release() after. */
bool init_hold(Failure *failure);
void init_await_release(void);

bool init_is_held(void);

/* Both are false while the init is held. systemd counts as starting while it would still override a
 * hostname, or miss a signal. */
bool systemd_is_init(void);
bool systemd_is_starting(void);

/* Waits while systemd_is_starting(). */
bool systemd_await_start(Worker *worker, Failure *failure);

/* The AwaitBoot request: releases the init, and waits until systemd has finished starting. */
bool await_boot_work(Worker *worker, const Agent__Request *request, Failure *failure);
