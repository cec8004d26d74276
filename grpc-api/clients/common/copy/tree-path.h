/* The paths in a tree from a guest, and how to follow one on the host. */
#pragma once

#include <fcntl.h>
#include <protobuf-c/protobuf-c.h>

#include "cow-store/base/error.h"

#define OPEN_FOLDER (O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

/* NULL if there is a NUL in them. Free with g_free(). */
char *bytes_to_string(ProtobufCBinaryData bytes);

/* Refuses all but the top's empty path and plain names between slashes. Free with g_free(). */
char *tree_path_read(ProtobufCBinaryData path, GError **error);

/* The folder that holds the last of `names`, reached from `top` without following a symlink. It is
 * opened with O_PATH. Returns -1, with errno set, on a failure. */
int tree_open_parent(int top, GStrv names);
