/* Taking frames out of the store, and making damaged ones tell the truth. Private to the store. */
#pragma once

#include "cow-store/store/store-private.h"

/* Index entries may be left that lead nowhere, which does no harm. A missing frame is fine. */
bool frame_remove(Transaction *transaction, uint64_t number, GError **error);

/* Adds an IndexEntry to `lacking` for each object of the frame that has none. */
bool frame_find_unindexed(Transaction *transaction, uint64_t number, const Frame *frame,
                          GArray *lacking, GError **error);

/* Afterwards the store lists under this frame all that it truly holds, and nothing else. The bytes
 * of a damaged frame are first saved in the folder "damaged". */
bool frame_mend(Store *store, uint64_t number, GError **error);

/* Mends the frames in which reads have met damage. Mostly there are none, and it does not block. */
bool frames_mend_suspects(Store *store, GError **error);
