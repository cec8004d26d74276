/* Runs work in a child process with a temporary folder, and outlives it to clean up. */
#pragma once

#include "cow-store/base/error.h"

/* Runs in the child, and returns its exit status. */
typedef int (*WorkspaceFunc)(const char *directory, void *data);

/* Returns the child's exit status, or -1 with `error` set. By then all that the child started has
 * ended, and the folder is gone. SIGTERM, SIGINT, SIGHUP or the death of our parent end the work
 * early. It takes over the process's signals, so call it from main(), before any thread starts. */
int workspace_run(WorkspaceFunc work, void *data, GError **error);
