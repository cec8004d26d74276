/* Removing frames, and repairing damaged ones. Private to cow-store. Calls block; any thread may
 * call. */
#pragma once

#include "cow-store/store/frame.h"
#include "cow-store/store/objects.h"

/* Index entries may be left that lead nowhere, which does no harm. A missing frame is fine. */
bool frame_remove(Transaction *transaction, uint64_t number, GError **error);

/* Adds an IndexEntry to `lacking` for each object of the frame that has none. */
bool frame_find_unindexed(Transaction *transaction, uint64_t number, const Frame *frame,
                          GArray *lacking, GError **error);

/* Afterwards the frame's ids and index entries match its content, or the frame is gone. The bytes
 * of a damaged frame are first saved in the folder "damaged". */
bool frame_repair(Store *store, uint64_t number, GError **error);

/* Repairs the frames in which reads have met damage. It blocks only if there are any. */
bool frames_repair_suspects(Store *store, GError **error);
