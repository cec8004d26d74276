/* The Watch request: reports changes to a file or folder, until that is removed. */
#pragma once

#include "guest-agent/core/worker.h"

bool watch_work(Worker *worker, const Agent__Request *request, Failure *failure);
