/* Keeps a process that reads untrusted images, and all that it starts, from the host's files. */
#pragma once

#include "cow-store/base/error.h"

/* From now on the process gains no privilege. Where the kernel has Landlock, it can also open only
 * `directory` and, for reading, the system's programs and settings. Newer kernels keep it from
 * signalling others and, without `network`, from TCP. Call it before any thread starts. */
bool process_confine(const char *directory, bool network, GError **error);
