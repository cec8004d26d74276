/* The decompressed content of the frames that were used last. Frame numbers are never reused, so
 * nothing in it goes stale. Private to this folder. Any thread may call. */
#pragma once

#include <glib.h>
#include <stdint.h>

typedef struct FrameCache FrameCache;

FrameCache *frame_cache_new(size_t budget_bytes);
void frame_cache_free(FrameCache *cache);

/* A new reference, or NULL. */
GBytes *frame_cache_get(FrameCache *cache, uint64_t frame);

/* Takes a reference of its own. */
void frame_cache_put(FrameCache *cache, uint64_t frame, GBytes *content);
