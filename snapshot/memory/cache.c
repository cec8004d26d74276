/* The files are the cache's only state.
 *
 *   name    BOOT-SIZE-ROOT.ram. Images are never synced, so one is trusted only during the boot of
 *           the host that wrote it.
 *   mtime   Zero. Anything else means that the file was changed after it was verified.
 *   atime   When it was last chosen.
 *   flock   Shared by whoever uses it. QEMU inherits the lock, so that outlasts the engine. */
#include "snapshot/memory/cache.h"

#include <fcntl.h>
#include <inttypes.h>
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
    gid_t group;
    uint64_t budget_bytes;
};

/* An image in the folder. */
typedef struct {
    Tree tree;
    int64_t used_ns;
    uint64_t stored_bytes;
} Listing;

static char *image_path(MemoryCache *cache, const Tree *tree)
{
    g_autofree char *root = page_id_to_text(&tree->root);
    return g_strdup_printf("%s/%s-%" PRIu64 "-%s" MEMORY_IMAGE_SUFFIX, cache->directory,
                           host_boot_id(), tree->size_bytes, root);
}

static bool parse_name(const char *name, Tree *tree)
{
    if (!g_str_has_prefix(name, host_boot_id()) || name[strlen(host_boot_id())] != '-')
        return false;
    char *root;
    tree->size_bytes = g_ascii_strtoull(name + strlen(host_boot_id()) + 1, &root, 10);
    if (*root++ != '-' || strspn(root, "0123456789abcdef") != 2 * PAGE_ID_BYTES)
        return false;
    for (size_t i = 0; i < PAGE_ID_BYTES; i++, root += 2)
        tree->root.bytes[i] = g_ascii_xdigit_value(root[0]) << 4 | g_ascii_xdigit_value(root[1]);
    return g_str_equal(root, MEMORY_IMAGE_SUFFIX);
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
        if (!parse_name(*name, &listing.tree) || stat(path, &status) < 0)
            continue;
        listing.used_ns = status.st_atim.tv_sec * INT64_C(1000000000) + status.st_atim.tv_nsec;
        listing.stored_bytes = (uint64_t)status.st_blocks * 512;
        g_array_append_val(listings, listing);
    }
    g_array_sort(listings, compare_latest_first);
    return listings;
}

MemoryCache *memory_cache_open(const char *directory, Store *store, gid_t group,
                               uint64_t budget_bytes, GError **error)
{
    g_autoptr(MemoryCache) cache = g_new(MemoryCache, 1);
    *cache = (MemoryCache){g_strdup(directory), store, group, budget_bytes};

    g_auto(GStrv) names = directory_list(directory);
    for (char **name = names; *name; name++) {
        g_autofree char *path = g_build_filename(directory, *name, NULL);
        Tree tree;
        if (!parse_name(*name, &tree) && !path_remove(path, error))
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

    /* QEMU insists on opening it for writing, though it never writes. */
    g_autofree char *path = image_path(cache, tree);
    auto_fd int fd = open(draft_path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || flock(fd, LOCK_SH) < 0 || fchown(fd, -1, cache->group) < 0 ||
        fchmod(fd, 0660) < 0 ||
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

MemoryImage *memory_cache_get(MemoryCache *cache, const Tree *memory, size_t max_patch_pages,
                              Task *task, GError **error)
{
    g_autoptr(MemoryImage) image = g_new(MemoryImage, 1);
    *image = (MemoryImage){.fd = open_image(cache, memory)};

    g_autoptr(TreeDiff) diff =
        image->fd < 0 ? open_nearest(cache, memory, max_patch_pages, image) : NULL;
    if (diff) {
        image->patch = ram_pages_new(diff->numbers, diff->count, error);
        if (!image->patch ||
            !store_read_pages(cache->store, diff->ids, diff->count, image->patch->pages, error))
            return NULL;
        return g_steal_pointer(&image);
    }

    image->tree = *memory;
    image->patch = ram_pages_new(NULL, 0, error);
    if (image->fd < 0)
        image->fd = make_image(cache, memory, task, error);
    return image->fd >= 0 ? g_steal_pointer(&image) : NULL;
}

void memory_image_free(MemoryImage *image)
{
    fd_clear(&image->fd);
    g_clear_pointer(&image->patch, ram_pages_free);
    g_free(image);
}
