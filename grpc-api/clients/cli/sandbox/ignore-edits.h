/* Keeps a command from changing a .gitignore so that a later run sends what this one did not. */
#pragma once

#include "grpc-api/clients/cli/sandbox/changes.h"

/* Refuses each change to a .gitignore that does more than add rules without '!', unless its folder
 * has nothing of the host's to hide. `top` is the workspace's real path, `received` the guest's
 * tree, and `spool` has the content of the changes. Blocks. */
void changes_protect_rules(GPtrArray *changes, const char *top, const Selection *selection,
                           const Manifest *received, const Spool *spool);
