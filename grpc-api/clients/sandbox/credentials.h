/* Removes credentials from the files in which git keeps them: its config, and its logs of what was
 * fetched. */
#pragma once

#include "cow-store/base/error.h"

/* Whether a file of git's own may hold some, going by its whole path. Blocks. */
bool credentials_may_be_in(const char *path);

/* The content of such a file without them. Blocks. */
GString *credentials_load_without(const char *path, GError **error);
