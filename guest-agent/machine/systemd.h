#pragma once

#include "guest-agent/core/worker.h"

bool systemd_is_init(void);

/* Waits until systemd, if it is the init, has set the hostname and machine id that it found and
 * listens for signals and requests. */
bool systemd_await_start(Worker *worker, Failure *failure);
