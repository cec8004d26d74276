/* A loop on all cores. */
#pragma once

#include "cow-store/base/error.h"

/* Does items `first` up to, but not including, `end`. */
typedef bool (*ParallelFunc)(size_t first, size_t end, void *data, GError **error);

/* Does `count` items, `stride` at a time, and stops at the first failure. The calling thread takes
 * part, so a single stride starts no thread. */
bool parallel_for(size_t count, size_t stride, ParallelFunc function, void *data, GError **error);
