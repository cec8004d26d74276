/* The files are the cache's only state.
 *
 *   name    BOOT-SIZE-ROOT.ram. Images are never synced, so one is trusted only during the boot of
 *           the host that wrote it.
 *   mtime   Zero. Anything else means that the file was changed after it was verified.
 *   atime   When it was last chosen.
 *   flock   Shared by whoever uses it. QEMU's mapping holds the lock, so that outlasts the engine.
 */
#include "snapshot/memory/cache.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "cow-store/base/file.h"
#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"

enum {
    /* How many of the latest images are compared with the memory that is asked for. */
    MAX_CANDIDATES = 8
};

struct MemoryCache {
    char *directory;
    Store *store;
    uint64_t budget_bytes;
    /* Making an image takes every core, and may give those who wait what they came for. */
    pthread_mutex_t making;
    atomic_uint_least64_t made_count;
};

/* An image in the folder. */
typedef struct {
    Tree tree;
    int64_t used_ns;
    uint64_t stored_bytes;
} Listing;

static char *image_path(MemoryCache *cache, const Tree *tree)
{
    g_autofree char *name = memory_image_name(tree);
    return g_build_filename(cache->directory, name, NULL);
}

static int compare_latest_first(const void *first, const void *second)
{
    const Listing *a = first, *b = second;
    return (a->used_ns < b->used_ns) - (a->used_ns > b->used_ns);
}

static GArray *list_images(MemoryCache *cache)
{
    GArray *listings = g_array_new(false, false, sizeof(Listing));
    g_auto(GStrv) names = directory_list(cache->directory);
    for (char **name = names; *name; name++) {
        g_autofree char *path = g_build_filename(cache->directory, *name, NULL);
        Listing listing;
        struct stat status;
        if (!memory_image_parse_name(*name, &listing.tree) || stat(path, &status) < 0)
            continue;
        listing.used_ns = status.st_atim.tv_sec * INT64_C(1000000000) + status.st_atim.tv_nsec;
        listing.stored_bytes = (uint64_t)status.st_blocks * 512;
        g_array_append_val(listings, listing);
    }
    g_array_sort(listings, compare_latest_first);
    return listings;
}

MemoryCache *memory_cache_open(const char *directory, Store *store, uint64_t budget_bytes,
                               GError **error)
{
    g_autoptr(MemoryCache) cache = g_new(MemoryCache, 1);
    *cache = (MemoryCache){g_strdup(directory), store, budget_bytes, PTHREAD_MUTEX_INITIALIZER, 0};

    g_auto(GStrv) names = directory_list(directory);
    for (char **name = names; *name; name++) {
        g_autofree char *path = g_build_filename(directory, *name, NULL);
        Tree tree;
        if (!memory_image_parse_name(*name, &tree) && !path_remove(path, error))
            return NULL;
    }
    return g_steal_pointer(&cache);
}

void memory_cache_free(MemoryCache *cache)
{
    g_free(cache->directory);
    g_free(cache);
}

static void keep_to_budget(MemoryCache *cache)
{
    g_autoptr(GArray) listings = list_images(cache);
    uint64_t total_bytes = 0;
    for (size_t i = 0; i < listings->len; i++)
        total_bytes += g_array_index(listings, Listing, i).stored_bytes;

    for (size_t i = listings->len; i-- > 0 && total_bytes > cache->budget_bytes;) {
        const Listing *listing = &g_array_index(listings, Listing, i);
        g_autofree char *path = image_path(cache, &listing->tree);
        auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
        if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0 && unlink(path) == 0)
            total_bytes -= listing->stored_bytes;
    }
}

/* Returns -1 if the image is missing, or cannot be trusted. */
static int open_image(MemoryCache *cache, const Tree *tree)
{
    g_autofree char *path = image_path(cache, tree);
    auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || flock(fd, LOCK_SH) < 0 || fstat(fd, &status) < 0)
        return -1;
    if (status.st_mtim.tv_sec != 0 || (uint64_t)status.st_size != tree->size_bytes) {
        unlink(path);
        return -1;
    }
    futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}});
    return g_steal_fd(&fd);
}

/* Writes the image at `draft_path`, and moves it into place. */
static int write_image(MemoryCache *cache, const Tree *tree, const char *draft_path, Task *task,
                       GError **error)
{
    auto_fd int writer = open(draft_path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (writer < 0) {
        fail_errno(error, "cannot make a memory image in %s", cache->directory);
        return -1;
    }
    if (!tree_export(cache->store, tree, writer, task, "Unpacking memory", error))
        return -1;

    g_autofree char *path = image_path(cache, tree);
    auto_fd int fd = open(draft_path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || flock(fd, LOCK_SH) < 0 || fchmod(fd, 0400) < 0 ||
        futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_NOW}, {0}}) < 0 ||
        rename(draft_path, path) < 0) {
        fail_errno(error, "cannot publish the memory image %s", path);
        return -1;
    }
    return g_steal_fd(&fd);
}

static int make_image(MemoryCache *cache, const Tree *tree, Task *task, GError **error)
{
    if (!directory_make(cache->directory, 0700, error))
        return -1;
    g_autofree char *id = id_generate();
    g_autofree char *draft_path = g_build_filename(cache->directory, id, NULL);
    int fd = write_image(cache, tree, draft_path, task, error);
    if (fd < 0)
        unlink(draft_path);
    keep_to_budget(cache);
    return fd;
}

/* Sets `image` to the nearest one within `limit` pages of `memory`, and returns the difference. */
static TreeDiff *open_nearest(MemoryCache *cache, const Tree *memory, size_t limit,
                              MemoryImage *image)
{
    g_autoptr(GArray) listings = list_images(cache);
    g_autoptr(TreeDiff) nearest = NULL;
    for (size_t i = 0, tried = 0; i < listings->len && tried < MAX_CANDIDATES; i++) {
        const Tree *tree = &g_array_index(listings, Listing, i).tree;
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
        image->fd = open_image(cache, &image->tree);
    return image->fd >= 0 ? g_steal_pointer(&nearest) : NULL;
}

MemoryImage *memory_cache_find(MemoryCache *cache, const Tree *base, RamPages *patch)
{
    int fd = open_image(cache, base);
    if (fd < 0)
        return NULL;
    return g_memdup2(&(MemoryImage){fd, *base, ram_pages_ref(patch)}, sizeof(MemoryImage));
}

/* Sets `*diff` if the image that it finds is not exact. */
static bool open_cached(MemoryCache *cache, const Tree *memory, size_t limit, MemoryImage *image,
                        TreeDiff **diff)
{
    image->tree = *memory;
    image->fd = open_image(cache, memory);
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

    image->patch = diff ? read_patch(cache, diff, error) : ram_pages_new(0, error);
    return image->patch ? g_steal_pointer(&image) : NULL;
}
