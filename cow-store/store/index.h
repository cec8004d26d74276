/* The frames in the database, and the way from an id to its frame. Private to this folder. */
#pragma once

#include "cow-store/store/database.h"
#include "cow-store/store/frame.h"

enum {
    INDEX_ENTRY_BYTES = 16
};

typedef struct {
    uint64_t frame_number; /* 0 if the store lacks the object */
    size_t slot;
    Frame frame; /* valid for as long as the transaction */
} Location;

bool index_find(Transaction *transaction, const PageId *id, Location *location, GError **error);

/* The same, but it first tries the frame at `location`: where the last search of this transaction
 * ended, or all zeros. Objects that were stored together are mostly asked for together. */
bool index_find_near(Transaction *transaction, const PageId *id, Location *location,
                     GError **error);

/* Stores `frames`, which are GBytes from frame_compress(), and indexes all their objects. */
bool index_add_frames(Transaction *transaction, const GPtrArray *frames, GError **error);
