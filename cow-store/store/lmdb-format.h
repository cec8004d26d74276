/* Reads LMDB's data file without LMDB, to find damage before LMDB acts on it. LMDB follows whatever
 * its pages say, and in a write that can corrupt memory or free pages that are in use, which a
 * signal guard cannot catch. Private to this folder. Calls block; any thread may call. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define DATA_FILE "data.mdb"

/* Resizing would unmap the file under live readers, so the map has its final size from the start.
 * It takes only address space, of which ThreadSanitizer leaves little. */
#ifdef __SANITIZE_THREAD__
#define MAP_BYTES (UINT64_C(1) << 32)
#else
#define MAP_BYTES (UINT64_C(1) << 40)
#endif

enum {
    META_PAGES = 2 /* at the start of the data file */
};

typedef struct {
    uint32_t key_bytes;
    uint16_t flags;
    uint16_t depth;
    uint64_t counts[4];
    uint64_t root;
} LmdbTree;

/* A meta page: the last thing that a commit writes, and the root of all that it holds. */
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
void lmdb_set_constants(LmdbMeta *meta, uint64_t page);

#define COMMIT_UNKNOWN UINT64_MAX

/* The commit that made the trees of `meta`, in the data file `fd`, whatever `meta` says of that. It
 * is 0 if they are not of one commit, and COMMIT_UNKNOWN if the free list cannot be read. */
uint64_t lmdb_find_commit(int fd, const LmdbMeta *meta);

/* Whether each page of each tree is well formed and is used only once. `taken` has a bit for each
 * page. The caller sets those of the free pages, and this sets the others. Unless `whole`, it skips
 * the frames and the index, which makes it quick. */
bool lmdb_trees_are_sound(int fd, const LmdbMeta *meta, uint8_t *taken, bool whole);
