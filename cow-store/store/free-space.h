/* The pages of the data file that LMDB has on its free list. Private to the store. */
#pragma once

#include "cow-store/store/database.h"

bool database_bytes_in_use(Database *database, uint64_t *bytes, GError **error);
bool database_bytes_on_disk(Database *database, uint64_t *bytes, GError **error);

/* Fails with TINE_ERROR_DAMAGED unless LMDB's trees are well formed, and have no page of the free
 * list. Unless `whole`, it passes over the frames and the index. */
bool database_check_structure(Database *database, bool whole, GError **error);

/* Makes what has been freed so far fit for free_space_punch(), unless a reader still sees it. */
bool free_space_ripen(Database *database, GError **error);

typedef struct {
    uint64_t offset, end; /* how far it has come through the file */
    uint64_t returned_bytes;
} Punching;

/* Makes holes of some free pages from `offset` on. Writers wait meanwhile. Begin with all zeros,
 * and call again until `offset` is `end`. */
bool free_space_punch(Database *database, Punching *punching, GError **error);
