/* The objects that an ingest brings to one commit. Private to this folder. */
#pragma once

#include "cow-store/store/store-private.h"

/* An object that is not yet committed. */
typedef struct {
    PageId id;
    size_t node_bytes; /* 0 for a page, whose content is never asked for */
    uint8_t node[];
} Held;

typedef struct {
    GHashTable *held;  /* a set of Held */
    GPtrArray *frames; /* GBytes: the held objects, encoded */
    size_t bytes;
} Load;

Load load_new(void);
void load_empty(Load *load);
void load_clear(Load *load);

/* Commits the frames, within the quota, and adds them to `lease`. Unless `also` is NULL, it writes
 * to the same transaction. */
bool load_commit(const Load *load, Store *store, Lease *lease, WriteFunc also, void *data,
                 GError **error);
