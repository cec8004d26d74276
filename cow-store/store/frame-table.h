/* The frames in the database, by number. Private to cow-store. Calls return LMDB's status. */
#pragma once

#include "cow-store/store/database.h"
#include "cow-store/store/frame.h"

/* Valid until the transaction ends, or writes. */
typedef struct {
    uint64_t number;
    MDB_val value;
    Frame frame; /* all zeros if its header is damaged */
} StoredFrame;

/* Reads only the header and the ids. */
int frame_table_get(Transaction *transaction, uint64_t number, StoredFrame *stored);

/* Reads nothing of the frame. */
int frame_table_find(Transaction *transaction, uint64_t number);

/* The first frame after `number` that is not retired. */
int frame_table_next(Transaction *transaction, uint64_t number, StoredFrame *stored);

/* The highest number that has been used. */
int frame_table_last(Transaction *transaction, uint64_t *number);

/* Stores GBytes from frame_compress(), under the numbers from `*first` on. */
int frame_table_append(Transaction *transaction, const GPtrArray *frames, uint64_t *first);

/* These two need transaction_can_free(). */
int frame_table_replace(Transaction *transaction, uint64_t number, GBytes *encoded);
int frame_table_delete(Transaction *transaction, uint64_t number);

/* For a frame that cannot be deleted: it keeps its room, and frame_table_next() passes over it. */
int frame_table_retire(Transaction *transaction, uint64_t number);

/* Whether the file still has the compressed part. Ask before anything reads that. */
bool frame_is_readable(const Frame *frame);

/* Decompresses into FRAME_CONTENT_BYTES of room, and compares each object with its id. */
bool frame_verify(const Frame *frame, void *content);
