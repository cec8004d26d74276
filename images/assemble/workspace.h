/* The process in which tine-assemble works: a confined child with a temporary folder. The parent
 * outlives it, to clean up. */
#pragma once

#include "cow-store/base/error.h"

/* Runs in the child, and returns its exit status. */
typedef int (*WorkspaceFunc)(const char *directory, void *data);

/* Returns the child's exit status, or -1 with `error` set. By then all that the child started has
 * ended, and the folder is gone. SIGTERM, SIGINT, SIGHUP or the death of our parent end the work
 * early. It takes over the process's signals, so call it from main(), before any thread starts. */
int workspace_run(WorkspaceFunc work, void *data, GError **error);

/* For the child. Makes `directory` the current folder, and the home of every program that it
 * starts. From now on the process gains no privilege, and without `network` it cannot use the
 * network. Where the kernel has Landlock, it can open only `directory` and, for reading, the
 * system's programs and settings. Newer kernels also keep it from signalling others. Call it before
 * any thread starts. */
bool workspace_enter(const char *directory, bool network, GError **error);
