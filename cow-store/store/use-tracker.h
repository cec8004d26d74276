/* Tracks what the writer's process is using, so that a collection can run beside everything else.
 * Private to cow-store. Any thread may call, and no call blocks.
 *
 * Trees are kept by pins. An ingest also relies on objects that are in no tree yet, and keeps those
 * by a lease on their frames. A collection condemns a frame before it removes it, which it can do
 * only while there is no lease on it. After that no lease is granted, and an ingest stores its own
 * copy. */
#pragma once

#include "cow-store/store/pin.h"

typedef struct UseTracker UseTracker;

UseTracker *use_tracker_new(void);
void use_tracker_unref(UseTracker *tracker);

/* For pin_new(). */
Pin *use_tracker_pin(UseTracker *tracker, const Tree *trees, size_t count);

/* From now until use_tracker_unwatch(), use_tracker_take_pinned() reports every pin that exists at
 * any moment, however brief. Returns false if there is a watcher already. */
bool use_tracker_watch(UseTracker *tracker);
void use_tracker_unwatch(UseTracker *tracker);

/* The Trees that have been pinned since the last call. The caller frees the array. */
GArray *use_tracker_take_pinned(UseTracker *tracker);

/* False if there is a lease on the frame. */
bool use_tracker_condemn(UseTracker *tracker, uint64_t frame_number);

/* Call it once the condemned frames have been removed, or are to stay. */
void use_tracker_clear_condemned(UseTracker *tracker);

/* A frame in which a read has met damage. No lease is granted on it until it has been repaired. */
void use_tracker_add_suspect(UseTracker *tracker, uint64_t frame_number);

/* One of those frames, or 0. */
uint64_t use_tracker_find_suspect(UseTracker *tracker);

/* Makes the ingests that rely on a damaged frame fail. Call it inside the write transaction of the
 * repair, so that none of them commits first. */
void use_tracker_break_leases(UseTracker *tracker, uint64_t frame_number);

/* The frame is no longer suspect. */
void use_tracker_note_repaired(UseTracker *tracker, uint64_t frame_number);

/* Rises whenever objects may have left the store. Read it before a transaction begins. What the
 * transaction finds can be relied on only if the generation is the same once its frames have been
 * leased. */
uint64_t use_tracker_generation(UseTracker *tracker);

typedef struct Lease Lease;

Lease *lease_new(UseTracker *tracker);
void lease_free(Lease *lease);

/* Adds a frame, unless it is condemned or suspect. */
bool lease_extend(Lease *lease, uint64_t frame_number);

bool lease_is_broken(Lease *lease);
