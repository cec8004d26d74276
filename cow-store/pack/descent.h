/* The order of a pack, which its writer, its reader and a census share. Private to this folder. */
#pragma once

#include "cow-store/pack/pack.h"
#include "cow-store/tree/node.h"

/* The byte before each object. */
typedef enum {
    MARK_FOLLOWS = 0,
    MARK_IN_BASE = 1, /* with all that is beneath it */
} Mark;

/* An object, where a descent first meets it. */
typedef struct {
    PageId id;
    unsigned height;
    /* What lies between its start and the end of its tree, if that ends inside it; otherwise 0. It
     * is then met even if it was before, since all beyond that end must be seen to be zero. */
    uint64_t cut_bytes;
} Visit;

typedef struct {
    /* Fills `node`, if the object is one. Left zero, it leads no further. */
    bool (*enter)(const Visit *visit, Node *node, void *data, GError **error);
    /* For a node that was filled, after all beneath it. May be NULL. */
    bool (*leave)(const Node *node, void *data, GError **error);
} Visitor;

/* Goes down the trees in turn, depth first, and passes over zeros and what it has met before.
 * Returns what it met. */
Census *descend_trees(const Pack *pack, const Visitor *visitor, void *data, GError **error);

/* Whether a pack may leave the object to this census. */
bool census_covers(const Census *census, const Visit *visit);
