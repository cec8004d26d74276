#pragma once

#include "guest-agent/core/worker.h"

/* Replace. A program that does not run, or cannot take over this agent's home, is refused. */
bool replace_work(Worker *worker, const Agent__Request *request, Failure *failure);
