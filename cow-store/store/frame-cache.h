/* The objects of the frames that were used last, by id. An id names its content, so nothing here
 * goes stale, but neither does it show what the store has. Private to this folder. Any thread may
 * call. */
#pragma once

#include "cow-store/store/frame.h"

typedef struct FrameCache FrameCache;

/* What goes unused for `idle_ms` is given back to the kernel. */
FrameCache *frame_cache_new(size_t budget_bytes, unsigned idle_ms);
void frame_cache_free(FrameCache *cache);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FrameCache, frame_cache_free)

/* False unless the cache has `size` bytes that match `id`. `out` may be NULL, to verify only. */
bool frame_cache_read(FrameCache *cache, const PageId *id, void *out, size_t size);

/* Takes in all of `frame`, and reads one of its objects likewise. False means damage. */
bool frame_cache_load(FrameCache *cache, const Frame *frame, size_t slot, void *out, size_t size);

size_t frame_cache_bytes(FrameCache *cache);
