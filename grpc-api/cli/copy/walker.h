/* Reads a file or a folder of the host as a tree, a part at a time. Calls block. */
#pragma once

#include "cow-store/base/error.h"
#include "grpc-api/proto/tine/v1/files.pb-c.h"

/* `part` is valid only during the call. Failing ends the walk. */
typedef bool (*TreeSink)(const Tine__V1__TreePart *part, void *data, GError **error);

/* Follows no symlink, other than `path` itself if `follow` is set. */
bool tree_walk(const char *path, bool follow, TreeSink sink, void *data, GError **error);

Tine__V1__FileType file_type_of(mode_t mode);
