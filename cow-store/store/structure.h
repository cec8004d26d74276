/* LMDB's own pages, read without LMDB. It would follow whatever they say, and in a write that can
 * ruin memory or free what is in use, which no trap can catch. Private to this folder. */
#pragma once

#include "cow-store/store/database.h"

typedef struct {
    uint32_t key_bytes;
    uint16_t flags;
    uint16_t depth;
    uint64_t counts[4];
    uint64_t root;
} LmdbTree;

/* What a commit ends with. */
typedef struct {
    uint64_t page;
    uint16_t padding, flags;
    uint32_t bounds;
    uint32_t magic, version;
    uint64_t address, map_bytes;
    LmdbTree free_list, tables;
    uint64_t last_page;
    uint64_t commit;
} LmdbMeta;

/* Sets the fields that are the same in this meta page of every store. */
void structure_set_constants(LmdbMeta *meta, uint64_t page);

#define COMMIT_UNKNOWN UINT64_MAX

/* The commit that made the trees of `meta`, in the data file `fd`, whatever `meta` says of that. It
 * is 0 if they are not of one commit, and COMMIT_UNKNOWN if the free list cannot be read. */
uint64_t structure_find_commit(int fd, const LmdbMeta *meta);

/* It is that of the transaction's commit unless there has been another since. */
bool structure_read_meta(const Transaction *transaction, LmdbMeta *meta);

/* Whether each page of each tree is well formed, and has one use. `taken` has a bit for each page,
 * set for those that are free; it sets the others. Unless `whole`, it passes over the frames and
 * the index, and so takes no time to speak of. */
bool structure_is_sound(const Transaction *transaction, const LmdbMeta *meta, uint8_t *taken,
                        bool whole);
