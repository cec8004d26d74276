/* The requests about the guest as a whole. */
#pragma once

#include "guest-agent/core/worker.h"

void ping_step(Stream *stream);
void prepare_step(Stream *stream);
bool configure_work(Worker *worker, const Agent__Request *request, Failure *failure);
bool await_boot_work(Worker *worker, const Agent__Request *request, Failure *failure);
bool power_off_work(Worker *worker, const Agent__Request *request, Failure *failure);
bool settle_work(Worker *worker, const Agent__Request *request, Failure *failure);
