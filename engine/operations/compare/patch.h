/* Changes to files, in the form that `git apply` takes. Calls block. */
#pragma once

#include "engine/operations/compare/scan-result.h"

/* Appends to `patch`, naming the file by its path below `folder`. It appends nothing for what git
 * cannot say: a folder, an owner, a mode but for "executable", a special file, or a path in .git.
 */
bool patch_append(GString *patch, const ScanResult *before, const ScanResult *after,
                  const Change *change, const char *folder, GError **error);

/* Removes each Change to a file that is ignored and untracked on every side that has it, unless it
 * is in `kept`, which ends with NULL, or below an ignored folder that is. The scans were made
 * with SCAN_GIT. Nothing is ignored in a repository whose index cannot be read, and where there
 * is no index, all that `before` has counts as tracked. */
bool changes_drop_ignored(GArray *changes, const ScanResult *before, const ScanResult *after,
                          const char *const *kept, Task *task, GError **error);
