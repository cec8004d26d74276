/* A workspace as its guest gets it. */
#pragma once

#include "grpc-api/clients/cli/copy/walker.h"
#include "grpc-api/clients/cli/sandbox/selection.h"

/* As tree_walk(), but only what is selected, and git's files without their logins. `top` is the
 * workspace's real path. */
bool outgoing_walk(const char *top, const Selection *selection, TreeSink sink, void *data,
                   GError **error);
