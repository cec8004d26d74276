/* Finds the files that tell what git ignores and tracks. The host reads them. */
#pragma once

#include "guest-agent/core/failure.h"

/* Reports a .gitignore, or the files of the repository that a .git leads to. It passes over any
 * other path, and one that does not exist. */
bool survey_git_name(const char *path, Failure *failure);

/* The same for those in each folder above `path`. */
bool survey_git_above(const char *path, Failure *failure);
