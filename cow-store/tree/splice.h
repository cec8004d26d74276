/* A tree's pages into a pipe, without copying them. Private to the store. */
#pragma once

#include "cow-store/tree/tree.h"

/* Adds the pages from `first` up to `end`, verified. Fails, rather than wait, if the pipe is full.
 * After a failure it may hold some of them. */
bool tree_splice(Store *store, const Tree *tree, uint64_t first, uint64_t end, int pipe_fd,
                 GError **error);
