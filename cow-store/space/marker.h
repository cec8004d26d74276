/* What collecting, checking and measuring need of a Marker. Private to this folder. */
#pragma once

#include "cow-store/space/space.h"
#include "cow-store/store/index.h"
#include "cow-store/store/objects.h"

Store *marker_store(const Marker *marker);
Task *marker_task(const Marker *marker);

/* The last frame at marker_begin(). Later ones are left alone. */
uint64_t marker_last_frame(const Marker *marker);

/* Where an object is stored. */
typedef struct {
    uint64_t frame_number; /* 0 if it is not there */
    uint16_t slot;
    uint16_t slot_count;  /* of its frame */
    uint32_t share_bytes; /* an equal part of its frame, and its index entry */
    bool doubtful;        /* damage kept it from being looked up, or it is of the wrong size */
} Place;

/* Finds objects that are at `height` in a tree. Zero ids are not there. */
bool marker_locate(Marker *marker, const PageId *ids, size_t count, unsigned height, Place *places,
                   GError **error);

/* Marks the trees that have been pinned since the last call. If `quiet`, it reports no progress,
 * whose callback may sleep. */
bool marker_mark_pinned(Marker *marker, bool quiet, GError **error);

bool marker_is_marked(const Marker *marker, uint64_t frame_number, size_t slot);

/* Whether damage may have hidden objects that are in use, and so left them unmarked. */
bool marker_is_incomplete(const Marker *marker);

/* Whether any object, or this one, has been found missing or to lack something below it. */
bool marker_has_met_damage(const Marker *marker);
bool marker_is_damaged(const Marker *marker, const PageId *id);

/* For a damaged frame that cannot be repaired: its objects count as missing from now on. */
void marker_exclude_frame(Marker *marker, uint64_t frame_number);

/* Fails with TINE_ERROR_CANCELLED, or reports progress. */
bool marker_advance(Marker *marker, const char *step, uint64_t done, uint64_t total,
                    GError **error);

/* Clears `cause` and returns true if it is TINE_ERROR_DAMAGED. Otherwise moves it to `error`. */
bool error_is_damage(GError **cause, GError **error);
