/* Memory images: trees of guest RAM written out as sparse files, for QEMU to map privately. VMs on
 * one image share its pages in the host's page cache.
 *
 * The folder is only a cache. Anything in it may be deleted at any time, even under a running VM.
 * Calls block; any thread may call. */
#pragma once

#include "cow-store/tree/tree.h"
#include "snapshot/memory/ram.h"

#define MEMORY_IMAGE_SUFFIX ".ram"

typedef struct MemoryCache MemoryCache;

/* Images can be opened by `group`, given a descriptor. Beyond `budget_bytes`, those that were used
 * longest ago and are not in use now are removed. */
MemoryCache *memory_cache_open(const char *directory, Store *store, gid_t group,
                               uint64_t budget_bytes, GError **error);
void memory_cache_free(MemoryCache *cache);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(MemoryCache, memory_cache_free)

/* How to give a process some memory: map `fd`, then write `patch` over it. The image counts as in
 * use while any process has a copy of the descriptor. */
typedef struct {
    int fd;
    Tree tree; /* what the file holds */
    RamPages *patch;
} MemoryImage;

/* Uses the nearest cached image that differs from `memory` in at most `max_patch_pages`, and makes
 * an exact one if there is none. */
MemoryImage *memory_cache_get(MemoryCache *cache, const Tree *memory, size_t max_patch_pages,
                              Task *task, GError **error);
void memory_image_free(MemoryImage *image);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(MemoryImage, memory_image_free)
