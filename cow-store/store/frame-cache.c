#include "cow-store/store/frame-cache.h"

#include "cow-store/base/scope.h"

typedef struct {
    uint64_t frame;
    GBytes *content;
    GList link;
} Entry;

struct FrameCache {
    pthread_mutex_t mutex;
    GHashTable *entries; /* by frame number; owns them */
    GQueue by_use;       /* the latest first */
    size_t used_bytes;
    size_t budget_bytes;
};

static void entry_free(void *data)
{
    Entry *entry = data;
    g_bytes_unref(entry->content);
    g_free(entry);
}

FrameCache *frame_cache_new(size_t budget_bytes)
{
    FrameCache *cache = g_new0(FrameCache, 1);
    pthread_mutex_init(&cache->mutex, NULL);
    cache->entries = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, entry_free);
    cache->budget_bytes = budget_bytes;
    return cache;
}

void frame_cache_free(FrameCache *cache)
{
    g_hash_table_unref(cache->entries);
    pthread_mutex_destroy(&cache->mutex);
    g_free(cache);
}

GBytes *frame_cache_get(FrameCache *cache, uint64_t frame)
{
    LOCK_SCOPE(&cache->mutex);
    Entry *entry = g_hash_table_lookup(cache->entries, &frame);
    if (!entry)
        return NULL;
    g_queue_unlink(&cache->by_use, &entry->link);
    g_queue_push_head_link(&cache->by_use, &entry->link);
    return g_bytes_ref(entry->content);
}

void frame_cache_put(FrameCache *cache, uint64_t frame, GBytes *content)
{
    LOCK_SCOPE(&cache->mutex);
    if (g_hash_table_contains(cache->entries, &frame))
        return;
    Entry *entry = g_new(Entry, 1);
    *entry = (Entry){frame, g_bytes_ref(content), {.data = entry}};
    g_hash_table_insert(cache->entries, &entry->frame, entry);
    g_queue_push_head_link(&cache->by_use, &entry->link);
    cache->used_bytes += g_bytes_get_size(content);

    while (cache->used_bytes > cache->budget_bytes) {
        Entry *oldest = g_queue_pop_tail_link(&cache->by_use)->data;
        cache->used_bytes -= g_bytes_get_size(oldest->content);
        g_hash_table_remove(cache->entries, &oldest->frame);
    }
}
