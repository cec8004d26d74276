/* The snapshots that operations under way are using, which retention must leave alone. Any thread
 * may call, and nothing here blocks. */
#pragma once

#include "snapshot/catalog.h"

typedef struct Holds Holds;
typedef struct Hold Hold;

Holds *holds_new(Catalog *catalog);
void holds_free(Holds *holds);

/* Fails with TINE_ERROR_NOT_FOUND if the entry has gone since it was looked up, or is going. */
Hold *hold_entry(Holds *holds, Entry *entry, GError **error);

/* For a snapshot that is yet to be committed. */
Hold *hold_draft(Holds *holds, const char *id);

void hold_release(Hold *hold);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Hold, hold_release)

/* Open a review before listing the catalog, and end it after the removals. A hold that ends
 * meanwhile still counts, since the list does not show what came of it. One review at a time. */
typedef Holds Review;
Review *review_begin(Holds *holds);
void review_end(Review *review);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Review, review_end)

/* Unless the snapshot is held, returns true, and refuses holds on it until the review ends. */
bool review_condemn(Review *review, const char *id);
