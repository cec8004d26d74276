/* A workspace as its guest gets it. */
#pragma once

#include "grpc-api/cli/copy/walker.h"
#include "grpc-api/cli/sandbox/selection.h"

/* As tree_walk(), but only what is selected, and git's files without their logins. `top` is the
 * workspace's real path. */
bool outgoing_walk(const char *top, const Selection *selection, TreeSink sink, void *data,
                   GError **error);
