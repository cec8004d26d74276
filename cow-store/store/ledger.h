/* What is in use in the writer's process, which is where a collection meets everything that runs
 * beside it. Private to the store. Any thread may call, and no call blocks.
 *
 * Trees are kept by pins. An ingest also relies on objects that are in no tree yet, and keeps those
 * by a lease on their frames. A collection condemns a frame before it removes it, which it can do
 * only while there is no lease on it; after that none is granted, and an ingest stores its own
 * copy. */
#pragma once

#include "cow-store/store/pin.h"

typedef struct Ledger Ledger;

Ledger *ledger_new(void);
void ledger_unref(Ledger *ledger);

/* From now until ledger_unwatch(), ledger_take_pinned() tells of every pin that exists at any
 * moment, however brief. There is one watcher at a time. */
void ledger_watch(Ledger *ledger);
void ledger_unwatch(Ledger *ledger);

/* The Trees of the pins that it has not told of yet. */
GArray *ledger_take_pinned(Ledger *ledger);

/* False if there is a lease on the frame. */
bool ledger_condemn(Ledger *ledger, uint64_t frame_number);

/* Ends all condemnations, once those frames are gone or are to stay. */
void ledger_absolve(Ledger *ledger);

/* A frame in which a read has met damage. No lease is granted on it until it has been mended. */
void ledger_suspect(Ledger *ledger, uint64_t frame_number);

/* One of those frames, or 0. */
uint64_t ledger_find_suspect(Ledger *ledger);

/* For a suspect that is damaged. Call it under the write lock, so that no holder commits first. */
void ledger_break_leases(Ledger *ledger, uint64_t frame_number);

/* Ends the suspicion of a frame. */
void ledger_note_mended(Ledger *ledger, uint64_t frame_number);

/* Rises whenever objects may have left the store. Read it before a transaction begins: what that
 * finds can be relied on only if the era is the same once the leases on it have been granted. */
uint64_t ledger_era(Ledger *ledger);

typedef struct Lease Lease;

Lease *lease_new(Ledger *ledger);
void lease_free(Lease *lease);

/* Adds a frame, unless it is condemned or suspect. */
bool lease_extend(Lease *lease, uint64_t frame_number);

bool lease_is_broken(Lease *lease);
