/* The files are all the state that there is.
 *
 *   name    BOOT-SIZE-ROOT.ram. Images are never synced, so one is trusted only during the boot of
 *           the host that wrote it.
 *   mtime   Zero. Anything else means that the file was changed after it was verified, or
 *           that the host failed to write it back.
 *   atime   When it was last chosen.
 *   flock   Shared by whoever uses it. QEMU's mapping holds the lock, so that outlasts the engine.
 */
#include "snapshot/memory/image-folder.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"

struct ImageFolder {
    char *directory;
    Store *store;
    pthread_mutex_t lock; /* over the table, and the giving and taking of the files' names */
    GHashTable *pins;     /* name -> Pin */
};

static char *image_path(const ImageFolder *folder, const Tree *tree)
{
    g_autofree char *name = memory_image_name(tree);
    return g_build_filename(folder->directory, name, NULL);
}

static void keep_tree(ImageFolder *folder, const Tree *tree)
{
    g_hash_table_insert(folder->pins, memory_image_name(tree), pin_new(folder->store, tree, 1));
}

ImageFolder *image_folder_open(const char *directory, Store *store, GError **error)
{
    ImageFolder *folder = g_new(ImageFolder, 1);
    *folder = (ImageFolder){
        .directory = g_strdup(directory),
        .store = store,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .pins = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)pin_free),
    };
    g_auto(GStrv) names = directory_list(directory);
    for (char **name = names; *name; name++) {
        g_autofree char *path = g_build_filename(directory, *name, NULL);
        Tree tree;
        /* The store may have been put back from a backup that is older than the image. */
        if (memory_image_parse_name(*name, &tree) && tree.size_bytes > 0 &&
            tree_read(store, &tree, (char[1]){0}, 1, 0, NULL)) {
            keep_tree(folder, &tree);
        } else if (!path_remove(path, error)) {
            image_folder_free(folder);
            return NULL;
        }
    }
    return folder;
}

void image_folder_free(ImageFolder *folder)
{
    g_hash_table_unref(folder->pins);
    g_free(folder->directory);
    g_free(folder);
}

static int compare_latest_first(const void *first, const void *second)
{
    const ImageListing *a = first, *b = second;
    return (a->used_unix_us < b->used_unix_us) - (a->used_unix_us > b->used_unix_us);
}

static void listing_clear(void *listing)
{
    pin_free(((ImageListing *)listing)->pin);
}

GArray *image_folder_list(ImageFolder *folder)
{
    GArray *listings = g_array_new(false, false, sizeof(ImageListing));
    g_array_set_clear_func(listings, listing_clear);
    LOCK_SCOPE(&folder->lock);
    GHashTableIter each;
    g_hash_table_iter_init(&each, folder->pins);
    for (void *name; g_hash_table_iter_next(&each, &name, NULL);) {
        g_autofree char *path = g_build_filename(folder->directory, name, NULL);
        ImageListing listing;
        struct stat status;
        if (!memory_image_parse_name(name, &listing.tree) || stat(path, &status) < 0) {
            if (errno == ENOENT)
                g_hash_table_iter_remove(&each);
            continue;
        }
        listing.pin = pin_new(folder->store, &listing.tree, 1);
        listing.used_unix_us =
            status.st_atim.tv_sec * G_USEC_PER_SEC + status.st_atim.tv_nsec / 1000;
        listing.stored_bytes = (uint64_t)status.st_blocks * 512;
        g_array_append_val(listings, listing);
    }
    g_array_sort(listings, compare_latest_first);
    return listings;
}

/* With the lock. Removing a large file takes long, so the caller holds it open until later. */
static bool forget(ImageFolder *folder, const Tree *tree)
{
    g_autofree char *name = memory_image_name(tree);
    g_autofree char *path = image_path(folder, tree);
    if (unlink(path) < 0 && errno != ENOENT)
        return false;
    g_hash_table_remove(folder->pins, name);
    return true;
}

/* Reading through the descriptor does not count as a use. */
static int open_image(const ImageFolder *folder, const Tree *tree)
{
    g_autofree char *path = image_path(folder, tree);
    return open(path, O_RDONLY | O_NOATIME | O_CLOEXEC);
}

int image_folder_peek(ImageFolder *folder, const Tree *tree)
{
    auto_fd int fd = -1;
    LOCK_SCOPE(&folder->lock);
    fd = open_image(folder, tree);
    struct stat status;
    if (fd < 0 || flock(fd, LOCK_SH | LOCK_NB) < 0 || fstat(fd, &status) < 0)
        return -1;
    if (status.st_mtim.tv_sec != 0 || (uint64_t)status.st_size != tree->size_bytes ||
        memory_image_is_lost(fd)) {
        forget(folder, tree);
        errno = ESTALE;
        return -1;
    }
    keep_tree(folder, tree);
    return g_steal_fd(&fd);
}

int image_folder_use(ImageFolder *folder, const Tree *tree)
{
    int fd = image_folder_peek(folder, tree);
    if (fd >= 0)
        futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}});
    return fd;
}

/* On tmpfs a guest fills each hole that it touches, and its QEMU would die of a full one. */
static bool fill_holes_if_needed(int fd, uint64_t size_bytes)
{
    struct statfs status;
    return fstatfs(fd, &status) < 0 || status.f_type != TMPFS_MAGIC ||
           fallocate(fd, 0, 0, (off_t)size_bytes) == 0;
}

static int publish(ImageFolder *folder, const Tree *tree, const char *draft_path)
{
    g_autofree char *path = image_path(folder, tree);
    auto_fd int fd = open(draft_path, O_RDONLY | O_NOATIME | O_CLOEXEC);
    if (fd < 0 || flock(fd, LOCK_SH) < 0 || fchmod(fd, 0400) < 0 ||
        futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_NOW}, {0}}) < 0)
        return -1;
    LOCK_SCOPE(&folder->lock);
    if (rename(draft_path, path) < 0)
        return -1;
    keep_tree(folder, tree);
    return g_steal_fd(&fd);
}

static int write_draft(ImageFolder *folder, const Tree *tree, const char *draft_path, Task *task,
                       GError **error)
{
    auto_fd int writer = open(draft_path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (writer >= 0 &&
        (!tree_export(folder->store, tree, writer, task, "Unpacking memory", error) ||
         !fault_check("memory-image.written", error)))
        return -1;
    int fd = writer >= 0 && fill_holes_if_needed(writer, tree->size_bytes)
                 ? publish(folder, tree, draft_path)
                 : -1;
    if (fd < 0)
        fail_errno(error, "cannot make a memory image in %s", folder->directory);
    return fd;
}

int image_folder_write(ImageFolder *folder, const Tree *tree, Task *task, GError **error)
{
    if (!directory_make(folder->directory, 0700, error))
        return -1;
    g_autofree char *id = id_generate();
    g_autofree char *draft_path = g_build_filename(folder->directory, id, NULL);
    int fd = write_draft(folder, tree, draft_path, task, error);
    if (fd < 0)
        unlink(draft_path);
    return fd;
}

bool image_folder_evict(ImageFolder *folder, const Tree *tree)
{
    auto_fd int fd = -1;
    LOCK_SCOPE(&folder->lock);
    fd = open_image(folder, tree);
    return fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0 && forget(folder, tree);
}

void image_folder_remove(ImageFolder *folder, const Tree *tree)
{
    auto_fd int fd = -1;
    LOCK_SCOPE(&folder->lock);
    fd = open_image(folder, tree);
    forget(folder, tree);
}
