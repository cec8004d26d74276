#include "snapshot/memory/cache.h"

#include <stdatomic.h>

#include "cow-store/base/scope.h"
#include "cow-store/store/records.h"
#include "snapshot/memory/image-folder.h"

enum {
    /* How many of the latest images are compared with the memory that is asked for. */
    MAX_CANDIDATES = 8
};

struct MemoryCache {
    ImageFolder *folder;
    Store *store;
    uint64_t budget_bytes;
    /* One image is made at a time: it takes every core, and a waiter may need the same one. */
    pthread_mutex_t making;
    atomic_uint_least64_t made_count;
};

MemoryCache *memory_cache_open(const char *directory, Store *store, uint64_t budget_bytes,
                               GError **error)
{
    ImageFolder *folder = image_folder_open(directory, store, error);
    if (!folder)
        return NULL;
    MemoryCache *cache = g_new(MemoryCache, 1);
    *cache = (MemoryCache){folder, store, budget_bytes, PTHREAD_MUTEX_INITIALIZER, 0};
    memory_cache_trim(cache);
    return cache;
}

void memory_cache_free(MemoryCache *cache)
{
    image_folder_free(cache->folder);
    g_free(cache);
}

static const ImageListing *listing_at(const GArray *listings, size_t index)
{
    return &g_array_index(listings, ImageListing, index);
}

static uint64_t sum_bytes(const GArray *listings)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < listings->len; i++)
        bytes += listing_at(listings, i)->stored_bytes;
    return bytes;
}

uint64_t memory_cache_bytes(MemoryCache *cache)
{
    g_autoptr(GArray) listings = image_folder_list(cache->folder);
    return sum_bytes(listings);
}

/* Returns the bytes that went. */
static uint64_t shrink(MemoryCache *cache, uint64_t limit_bytes)
{
    g_autoptr(GArray) listings = image_folder_list(cache->folder);
    uint64_t before = sum_bytes(listings), bytes = before;
    for (size_t i = listings->len; i-- > 0 && (bytes > limit_bytes || limit_bytes == 0);)
        if (image_folder_evict(cache->folder, &listing_at(listings, i)->tree))
            bytes -= listing_at(listings, i)->stored_bytes;
    return before - bytes;
}

void memory_cache_trim(MemoryCache *cache)
{
    shrink(cache, cache->budget_bytes);
}

uint64_t memory_cache_drop_unused(MemoryCache *cache)
{
    return shrink(cache, 0);
}

uint64_t memory_cache_drop_orphans(MemoryCache *cache, GHashTable *roots, int64_t before_unix_us)
{
    g_autoptr(GArray) listings = image_folder_list(cache->folder);
    uint64_t bytes = 0;
    for (size_t i = 0; i < listings->len; i++) {
        const ImageListing *listing = listing_at(listings, i);
        if (listing->used_unix_us < before_unix_us &&
            !g_hash_table_contains(roots, &listing->tree.root) &&
            image_folder_evict(cache->folder, &listing->tree))
            bytes += listing->stored_bytes;
    }
    return bytes;
}

/* Importing the file hashes it, and finds the pages that the store lacks. */
static bool check_image(MemoryCache *cache, const Tree *tree, ImageCheck *check, Task *task,
                        GError **error)
{
    auto_fd int fd = image_folder_peek(cache->folder, tree);
    if (fd < 0 && errno == ENOENT)
        return true; /* evicted since it was listed */
    g_autoptr(Ingest) ingest = ingest_new(cache->store);
    Tree found = {0};
    if (fd >= 0 && !tree_import(ingest, fd, task, "Checking memory images", &found, error))
        return false;
    check->checked_count++;
    if (!tree_equal(&found, tree)) {
        image_folder_remove(cache->folder, tree);
        g_array_append_vals(check->changed, tree, 1);
        return true;
    }
    check->restored_bytes += ingest_added_bytes(ingest);
    return ingest_added_bytes(ingest) == 0 || records_commit(cache->store, NULL, ingest, error);
}

bool memory_cache_check(MemoryCache *cache, ImageCheck *check, Task *task, GError **error)
{
    g_autoptr(GArray) listings = image_folder_list(cache->folder);
    for (size_t i = 0; i < listings->len; i++)
        if (!check_image(cache, &listing_at(listings, i)->tree, check, task, error))
            return false;
    return true;
}

static int make_image(MemoryCache *cache, const Tree *tree, Task *task, GError **error)
{
    g_autoptr(GError) cause = NULL;
    int fd = image_folder_write(cache->folder, tree, task, &cause);
    if (g_error_matches(cause, TINE_ERROR, TINE_ERROR_EXHAUSTED) && shrink(cache, 0) > 0)
        fd = image_folder_write(cache->folder, tree, task, error);
    else if (cause)
        g_propagate_error(error, g_steal_pointer(&cause));
    memory_cache_trim(cache);
    return fd;
}

/* Sets `image` to the nearest one within `limit` pages of `memory`, and returns the difference. */
static TreeDiff *open_nearest(MemoryCache *cache, const Tree *memory, size_t limit,
                              MemoryImage *image)
{
    g_autoptr(GArray) listings = image_folder_list(cache->folder);
    g_autoptr(TreeDiff) nearest = NULL;
    for (size_t i = 0, tried = 0; i < listings->len && tried < MAX_CANDIDATES; i++) {
        const Tree *tree = &listing_at(listings, i)->tree;
        if (tree->size_bytes != memory->size_bytes)
            continue;
        tried++;
        /* If `memory` is what cannot be read, making its image will say so. */
        g_autoptr(TreeDiff) diff = tree_diff(cache->store, tree, memory, limit, NULL);
        if (!diff || diff->over_limit)
            continue;
        g_clear_pointer(&nearest, tree_diff_free);
        nearest = g_steal_pointer(&diff);
        image->tree = *tree;
        limit = nearest->count;
    }
    if (nearest)
        image->fd = image_folder_use(cache->folder, &image->tree);
    if (image->fd < 0)
        return NULL;
    image->pin = pin_new(cache->store, &image->tree, 1);
    return g_steal_pointer(&nearest);
}

MemoryImage *memory_cache_find(MemoryCache *cache, const Tree *base, RamPages *patch)
{
    int fd = image_folder_use(cache->folder, base);
    if (fd < 0)
        return NULL;
    MemoryImage image = {fd, *base, pin_new(cache->store, base, 1), ram_pages_ref(patch)};
    return g_memdup2(&image, sizeof image);
}

/* Sets `*diff` if the image that it finds is not exact. */
static bool open_cached(MemoryCache *cache, const Tree *memory, size_t limit, MemoryImage *image,
                        TreeDiff **diff)
{
    image->tree = *memory;
    image->fd = image_folder_use(cache->folder, memory);
    if (image->fd < 0 && limit > 0)
        *diff = open_nearest(cache, memory, limit, image);
    return image->fd >= 0;
}

static RamPages *read_patch(MemoryCache *cache, const TreeDiff *diff, GError **error)
{
    g_autoptr(RamPages) patch = ram_pages_new(diff->count, error);
    if (!patch || !store_read_pages(cache->store, diff->ids, diff->count, patch->pages, error))
        return NULL;
    ram_pages_set_numbers(patch, diff->numbers, diff->count);
    return g_steal_pointer(&patch);
}

MemoryImage *memory_cache_get(MemoryCache *cache, const Tree *memory, size_t max_patch_pages,
                              Task *task, GError **error)
{
    g_autoptr(MemoryImage) image = g_new0(MemoryImage, 1);
    g_autoptr(TreeDiff) diff = NULL;
    uint64_t made_before = cache->made_count;
    if (!open_cached(cache, memory, max_patch_pages, image, &diff)) {
        LOCK_SCOPE(&cache->making);
        if (cache->made_count == made_before ||
            !open_cached(cache, memory, max_patch_pages, image, &diff)) {
            image->tree = *memory;
            image->fd = make_image(cache, memory, task, error);
            cache->made_count++;
        }
    }
    if (image->fd < 0)
        return NULL;

    if (!image->pin)
        image->pin = pin_new(cache->store, memory, 1);
    image->patch = diff ? read_patch(cache, diff, error) : ram_pages_new(0, error);
    return image->patch ? g_steal_pointer(&image) : NULL;
}
