/* The requests that end all commands. */
#pragma once

#include "guest-agent/core/worker.h"

bool power_off_work(Worker *worker, const Agent__Request *request, Failure *failure);

/* Ends a step of a build, and leaves the disk fit to be an image's. */
bool settle_work(Worker *worker, const Agent__Request *request, Failure *failure);
