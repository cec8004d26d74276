/* Installs a recipe's Debian with mmdebstrap. Calls block. */
#pragma once

#include "cow-store/base/task.h"
#include "images/recipes/recipe.h"

/* Fails, naming what is missing, if this user cannot run bootstrap_run(). */
bool bootstrap_check_host(GError **error);

/* Writes the root file system as a tar archive at `output`. Leaves other files, some with
 * credentials, in `directory`, which must be private. Both paths are absolute. `debian_mirror`
 * is the setting, as mirrors.h takes it. */
bool bootstrap_run(const Recipe *recipe, const char *debian_mirror, const char *directory,
                   const char *output, Task *task, GError **error);
