/* Which of a guest's files git would ignore. The rules and the index are the guest's, so git reads
 * them in a confined process. Blocks. */
#pragma once

#include "engine/operations/compare/difference.h"

/* Removes each Change to a file that is ignored and untracked on every side that has it, unless it
 * is in `kept`, which ends with NULL, or below an ignored folder that is. The scenes were surveyed
 * with SURVEY_GIT. Nothing is ignored in a repository whose index cannot be read, and where there
 * is no index, all that `before` has counts as tracked. */
bool changes_drop_ignored(GArray *changes, const Scene *before, const Scene *after,
                          const char *const *kept, Task *task, GError **error);
