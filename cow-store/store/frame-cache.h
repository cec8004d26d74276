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

/* NULL unless the cache has `size` bytes that match `id`. They stay until they are returned. */
const void *frame_cache_borrow(FrameCache *cache, const PageId *id, size_t size);

/* Takes in all of `frame`, and borrows one of its objects. NULL means damage. */
const void *frame_cache_load(FrameCache *cache, const Frame *frame, size_t slot, size_t size);

void frame_cache_return(const void *content);

bool frame_cache_has_verified(FrameCache *cache, const PageId *id);
size_t frame_cache_bytes(FrameCache *cache);
