/* The index from an id to its frame. Private to cow-store. Calls block. */
#pragma once

#include "cow-store/store/frame-table.h"

enum {
    INDEX_ENTRY_BYTES = 16,
    INDEX_LEVEL_COUNT = 5,
    INDEX_SLOT_BITS = 8,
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

/* A copy of the object outside that frame. */
bool index_find_elsewhere(Transaction *transaction, const PageId *id, uint64_t frame_number,
                          Location *location, GError **error);

/* Stores `frames`, which are GBytes from frame_compress(), under the numbers from `*first` on, and
 * indexes all their objects. */
bool index_add_frames(Transaction *transaction, const GPtrArray *frames, uint64_t *first,
                      GError **error);

/* Entries one by one. These return LMDB's status. */

/* LMDB orders entries by their bytes. */
typedef struct {
    uint64_t prefix;
    uint64_t place; /* frame number << INDEX_SLOT_BITS | slot */
} IndexEntry;

IndexEntry index_entry_for(const PageId *id, uint64_t frame_number, size_t slot);

/* Moves the cursor, by `operation` from `*entry`, and gives the entry that it comes to. */
int index_move(Transaction *transaction, uint8_t level, IndexEntry *entry, MDB_cursor_op operation);

/* Moves the cursor to this very entry, at whatever level it is. */
int index_seek(Transaction *transaction, IndexEntry entry);

/* Empties `entries`, an array of IndexEntry. */
int index_insert(Transaction *transaction, GArray *entries);
