/* What a Store and an Ingest offer to the rest of cow-store. Their rules on threads and blocking
 * apply.
 *
 * An object is a page or, at any smaller size, a node, which is a list of ids. A reader says which
 * size it expects, so the one can never pass for the other. */
#pragma once

#include "cow-store/store/database.h"
#include "cow-store/store/ingest.h"
#include "cow-store/store/use-tracker.h"

/* Ingest */

/* Takes in `count` objects that lie one after the other, and gives their ids. */
bool ingest_add(Ingest *ingest, const void *objects, size_t object_bytes, size_t count, PageId *ids,
                GError **error);

Store *ingest_store(const Ingest *ingest);

/* Whoever makes a tree calls these, so that the ingest can keep both trees. A node that the store
 * has says nothing of its children, which a collection may have freed first: each object of a new
 * tree must be in its base, or have gone through ingest_add(). */
void ingest_build_on(Ingest *ingest, const Tree *base);
void ingest_note_made(Ingest *ingest, const Tree *tree);

/* As store_read_object(), but for many nodes, on all cores. It also finds those that the ingest has
 * yet to commit. */
bool ingest_read_nodes(Ingest *ingest, const PageId *ids, size_t count, void *out,
                       size_t node_bytes, GError **error);

/* Commits what `ingest` holds, and what `also` writes, in one transaction. */
bool ingest_commit(Ingest *ingest, WriteFunc also, void *data, GError **error);

/* Store */

const char *store_directory(const Store *store);
Database *store_database(const Store *store);
UseTracker *store_use_tracker(const Store *store);

/* Fails with TINE_ERROR_EXHAUSTED if that much more would pass the quota. */
bool store_check_quota(Store *store, uint64_t more_bytes, GError **error);

bool store_read_object(Store *store, const PageId *id, void *out, size_t size, GError **error);

/* The verified object where it lies in the cache, until it is returned. `id` is not zero. */
const void *store_borrow_object(Store *store, const PageId *id, size_t size, GError **error);
void store_return_object(const void *object);

/* Whether it was read lately, and so can be borrowed at once. */
bool store_object_is_ready(Store *store, const PageId *id);

typedef struct {
    PageId id;         /* not zero */
    uint64_t position; /* means something only to the sink */
} PageRequest;

/* Gets `count` verified pages, whose positions count up from `position`. */
typedef bool (*PageSink)(uint64_t position, const void *pages, size_t count, void *data,
                         GError **error);

/* Decompresses each frame that is needed once. `sink` runs on all cores, in no order. */
bool store_stream_pages(Store *store, const PageRequest *requests, size_t count, PageSink sink,
                        void *data, GError **error);
