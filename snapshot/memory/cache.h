/* The memory images of a home. VMs on one image share its pages in the host's page cache.
 *
 * The folder is only a cache. Anything in it may be deleted at any time, even under a running VM.
 * Calls block; any thread may call. */
#pragma once

#include "snapshot/memory/image.h"

typedef struct MemoryCache MemoryCache;

/* Beyond `budget_bytes`, images that were used longest ago and are not in use now are removed. */
MemoryCache *memory_cache_open(const char *directory, Store *store, uint64_t budget_bytes,
                               GError **error);
void memory_cache_free(MemoryCache *cache);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(MemoryCache, memory_cache_free)

/* What the images take on disk. */
uint64_t memory_cache_bytes(MemoryCache *cache);

/* Applies the budget, as making an image does. For when VMs have let go of theirs. */
void memory_cache_trim(MemoryCache *cache);

/* These two spare the images in use, and return the bytes that went. The second takes only those
 * that were last used before a time, and whose root is not in `roots`, a page_id_set_new(). */
uint64_t memory_cache_drop_unused(MemoryCache *cache);
uint64_t memory_cache_drop_orphans(MemoryCache *cache, GHashTable *roots, int64_t before_unix_us);

typedef struct {
    size_t checked_count;
    GArray *changed;         /* the caller's; it gets the Tree of each image that was removed */
    uint64_t restored_bytes; /* put back into the store */
} ImageCheck;

/* Hashes every image, and removes those that do not match their names. Pages of a sound image's
 * tree that the store has lost are stored again. */
bool memory_cache_check(MemoryCache *cache, ImageCheck *check, Task *task, GError **error);

/* Uses the nearest cached image that differs from `memory` in at most `max_patch_pages`, and makes
 * an exact one if there is none. */
MemoryImage *memory_cache_get(MemoryCache *cache, const Tree *memory, size_t max_patch_pages,
                              Task *task, GError **error);

/* The image of `base` under `patch`, or NULL if it is not cached. */
MemoryImage *memory_cache_find(MemoryCache *cache, const Tree *base, RamPages *patch);
