/* A change to a file, in the form that `git apply` takes. Calls block. */
#pragma once

#include "engine/operations/compare/difference.h"

/* Whether a patch can carry the file, which may be NULL. */
bool patch_takes(const ListedFile *file);

/* Appends to `patch`, naming the file by its path below `folder`. It appends nothing for what git
 * cannot say: a folder, an owner, a mode but for "executable", a special file, or a path in .git.
 */
bool patch_append(GString *patch, const Scene *before, const Scene *after, const Change *change,
                  const char *folder, GError **error);
