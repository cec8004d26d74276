/* Work on the whole store: collecting, checking, measuring and compacting. Only the writer can do
 * it. Calls block, and run beside reads and ingests. Progress is reported while no transaction is
 * open, so its callback may sleep. */
#pragma once

#include "cow-store/tree/tree.h"

/* The mark phase of a collection: which objects are reachable from the trees marked so far. A store
 * has one marker at a time, so while it exists nobody else collects. A tree that was kept when it
 * began, or at any time since, can therefore be passed to it without a pin. One thread at a time
 * may use it. */
typedef struct Marker Marker;

/* Waits until there is no other marker. `task` serves all the calls that take this one. */
Marker *marker_begin(Store *store, Task *task, GError **error);
void marker_free(Marker *marker);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Marker, marker_free)

/* In rising order. */
typedef enum {
    TREE_DAMAGE_NONE,
    TREE_DAMAGE_PAGES, /* some of its pages are missing */
    TREE_DAMAGE_NODES, /* nodes are missing, so it is unknown which pages it has */
} TreeDamage;

/* Marks a tree, which space_collect() then keeps. The cost follows what it does not share with the
 * trees marked before. */
bool marker_mark_tree(Marker *marker, const Tree *tree, TreeDamage *damage, GError **error);

typedef struct {
    uint64_t freed_objects;
    uint64_t freed_bytes; /* of frames and index entries, less those that were written anew */
} Collected;

/* Frees all but what has been marked, or pinned at any time since the marker began, and what
 * ingests use. Fails with TINE_ERROR_DAMAGED if a record is damaged, or one of those trees lacks
 * nodes. */
bool space_collect(Marker *marker, Collected *collected, GError **error);

/* The last step of collecting and of checking. Removes the index entries of frames that are gone.
 * Given `wrong_count`, it also removes those that name another object than their slot has, and adds
 * their number to that. */
bool space_prune_index(Marker *marker, uint64_t *wrong_count, GError **error);

typedef struct {
    uint64_t frames, objects, bytes; /* that were read */
    uint64_t damaged_frames;         /* each has been repaired or removed */
    uint64_t mended_index_entries;   /* that were missing or wrong, and no longer are */
    uint64_t unreadable_places;      /* in LMDB's own structure, which cannot be repaired */
} StoreCheck;

/* Verifies every frame and index entry, past the cache. Damaged objects leave the store, so an
 * ingest that meets their content stores it again. Call it before marker_mark_tree(), which then
 * tells which trees have lost something. */
bool space_check(Marker *marker, StoreCheck *check, GError **error);

typedef struct {
    uint64_t logical_bytes;   /* its pages that are not zeros, each time that they occur */
    uint64_t stored_bytes;    /* its distinct objects' shares of their frames and of the index */
    uint64_t exclusive_bytes; /* the part of that which no other owner has */
} Usage;

/* Each of `owners` is a GArray of Tree, and gets one of `usages`. */
bool space_measure(Marker *marker, const GPtrArray *owners, Usage *usages, Usage *total,
                   GError **error);

/* Gives the space that is free inside the store back to the file system, and says how much. It
 * needs no room, and other processes keep the store open. */
bool store_compact(Store *store, Task *task, uint64_t *returned_bytes, GError **error);
