/* Reads files as a sequence of TreeParts. Calls block. */
#pragma once

#include "guest-agent/files/path.h"

typedef bool (*TreeSink)(const Agent__TreePart *part, void *data, Failure *failure);

typedef struct {
    bool follow; /* if the top is a symlink */
    bool holes;  /* otherwise they are sent as zeros */
    bool attributes;
} ReadOptions;

/* `path` is what messages call `top`. */
bool tree_read(const AtPath *top, Path path, ReadOptions options, TreeSink sink, void *data,
               Failure *failure);
