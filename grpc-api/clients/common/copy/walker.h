/* Reads a file or a folder of the host as a tree, a part at a time. Calls block. */
#pragma once

#include "cow-store/base/error.h"
#include "grpc-api/proto/tine/v1/files.pb-c.h"

/* `part` is valid only during the call. Failing ends the walk. */
typedef bool (*TreeSink)(const Tine__V1__TreePart *part, void *data, GError **error);

typedef enum {
    TREE_TAKE,
    TREE_SKIP,   /* and do not look at it */
    TREE_SEARCH, /* leave it out, but if it is a folder, ask about what is in it */
} TreeChoice;

typedef struct {
    TreeChoice (*choose)(const char *path, const void *data); /* relative to the top */
    const void *data;
} TreeFilter;

typedef struct {
    bool follow;              /* if the top is a symlink; no other is followed */
    bool extras;              /* gives holes as such, and extended attributes */
    const TreeFilter *filter; /* is asked about all that is below the top; may be NULL */
} WalkOptions;

bool tree_walk(const char *path, WalkOptions options, TreeSink sink, void *data, GError **error);

Tine__V1__FileType file_type_of(mode_t mode);
