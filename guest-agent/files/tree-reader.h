/* From files to a run of TreeParts. */
#pragma once

#include "guest-agent/files/place.h"

typedef bool (*TreeSink)(const Agent__TreePart *part, void *data, Failure *failure);

/* `path` is what messages call `top`. */
bool tree_read(const Place *top, Path path, bool follow, TreeSink sink, void *data,
               Failure *failure);
