/* Gets the pages that a sequential reader of a tree will want next into the store's cache, on other
 * cores. Private to this folder. Any thread may call. */
#pragma once

#include "cow-store/disk/page-set.h"
#include "cow-store/tree/tree.h"

typedef struct ReadAhead ReadAhead;

ReadAhead *read_ahead_new(Store *store);

/* Waits for the pages that are being fetched. */
void read_ahead_free(ReadAhead *ahead);

/* Tells of a read that is about to be made. Does not block. */
void read_ahead_note(ReadAhead *ahead, const Tree *tree, PageRun read);
