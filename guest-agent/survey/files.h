#pragma once

#include "guest-agent/core/failure.h"

/* Reports `path` and all that is below it on the same mount. */
bool survey_files(const char *path, bool follow, Failure *failure);

/* The same for each tmpfs below `path`, but for those in /dev, /run and /sys. */
bool survey_memory_mounts(const char *path, Failure *failure);
