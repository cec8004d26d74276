/* Going through the pages of a tree, reading only nodes. Private to the store. */
#pragma once

#include "cow-store/tree/tree.h"

/* Returning false ends the walk, which then returns false too. */
typedef bool (*PageVisitor)(uint64_t number, const PageId *id, void *data, GError **error);

/* Visits the pages from `first` up to `end` that are not zero, in order. */
bool tree_walk(Store *store, const Tree *tree, uint64_t first, uint64_t end, PageVisitor visit,
               void *data, GError **error);
