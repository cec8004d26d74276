/* Turns the output of `mmdebstrap --verbose` into a task's progress. */
#pragma once

#include "cow-store/base/task.h"

/* Start with only `task` set. */
typedef struct {
    Task *task;
    uint64_t packages; /* in apt's current round */
    uint64_t downloaded;
    uint64_t install_steps; /* two to a package: it is unpacked, and then set up */
} BootstrapProgress;

/* A ToolLineFunc, whose data is a BootstrapProgress. */
void bootstrap_progress_take_line(const char *line, void *data);
