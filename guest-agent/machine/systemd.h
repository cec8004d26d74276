#pragma once

#include "guest-agent/core/worker.h"

bool systemd_is_init(void);

/* Whether systemd is the init, and has yet to set the hostname and machine id that it found, and to
 * listen for signals and requests. */
bool systemd_is_starting(void);

/* Waits until that is over. */
bool systemd_await_start(Worker *worker, Failure *failure);
