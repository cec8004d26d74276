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

/* Uses the nearest cached image that differs from `memory` in at most `max_patch_pages`, and makes
 * an exact one if there is none. */
MemoryImage *memory_cache_get(MemoryCache *cache, const Tree *memory, size_t max_patch_pages,
                              Task *task, GError **error);

/* The image of `base` under `patch`, or NULL if it is not cached. */
MemoryImage *memory_cache_find(MemoryCache *cache, const Tree *base, RamPages *patch);
