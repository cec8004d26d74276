/* The shape of a tree. Pages are at height 0, and a node holds the ids of FANOUT things one step
 * lower. A tree is as low as its size allows, so the root of a single page is that page. */
#pragma once

#include "cow-store/tree/tree.h"

enum {
    FANOUT_BITS = 4,
    FANOUT = 1 << FANOUT_BITS,
};

typedef struct {
    PageId children[FANOUT];
} Node;

/* A guest chooses what is in a page but not how long it is, so no page has the id of a node. */
G_STATIC_ASSERT(sizeof(Node) < PAGE_BYTES);

/* How many pages lie under one id at `height`. */
static inline uint64_t span_at(unsigned height)
{
    return UINT64_C(1) << (FANOUT_BITS * height);
}

static inline unsigned tree_height(const Tree *tree)
{
    unsigned height = 0;
    while (span_at(height) < page_count_for(tree->size_bytes))
        height++;
    return height;
}
