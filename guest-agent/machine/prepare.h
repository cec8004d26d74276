/* The requests that make a guest ready after a boot, a resume or a fork. */
#pragma once

#include "guest-agent/core/worker.h"

void ping_step(Stream *stream);

/* Gives the guest new randomness, the time and its identity, and runs its hooks. */
void prepare_step(Stream *stream);

/* Sets the variables and the certificate authority for secrets. */
bool configure_work(Worker *worker, const Agent__Request *request, Failure *failure);
