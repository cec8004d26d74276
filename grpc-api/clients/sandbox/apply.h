/* Brings changes into a folder of the host. Blocks. */
#pragma once

#include "grpc-api/clients/sandbox/changes.h"

/* Gives an outcome to each change that has none; its content must be in `spool`. Follows no
 * symlink below `top`, a descriptor, and touches only what is still as it was before the change. */
void changes_apply(GPtrArray *changes, int top, const Spool *spool);
