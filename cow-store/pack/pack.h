/* Trees as a stream of bytes that needs no index: it goes down each tree from its root, so the
 * reader knows the id of whatever comes next, and checks it on arrival. docs/internals/formats.md
 * gives the format. Calls block; any thread may call. */
#pragma once

#include "cow-store/tree/tree.h"

/* The pages and nodes of some trees. */
typedef struct ObjectSet ObjectSet;

ObjectSet *object_set_of_trees(Store *store, const Tree *trees, size_t count, Task *task,
                               GError **error);
void object_set_free(ObjectSet *set);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ObjectSet, object_set_free)

/* These transfer all `size` bytes, or fail. */
typedef bool (*PackWrite)(const void *bytes, size_t size, void *data, GError **error);
typedef bool (*PackRead)(void *bytes, size_t size, void *data, GError **error);

typedef struct {
    const Tree *trees;
    size_t count;
    const ObjectSet *base; /* what is left out; may be NULL */
    Task *task;
    const char *step; /* for the task's reports */
} Pack;

bool pack_write(const Pack *pack, Store *store, PackWrite write, void *data, GError **error);

/* Fails with TINE_ERROR_DAMAGED unless the stream holds the trees, but for what it leaves out. With
 * a base, that must be in the base; `*left_out` says whether there was any. The objects go into
 * `ingest`, unless that is NULL. */
bool pack_read(const Pack *pack, PackRead read, void *data, Ingest *ingest, bool *left_out,
               GError **error);
