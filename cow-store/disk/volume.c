/* A volume is the base tree under the disk's overlays. A page is read from the newest overlay that
 * has it, or else from the base, and is written to the active overlay. The engine may change the
 * base at any time, and then raises the generation in "live", which makes the next request reload.
 *
 * Reads share a lock. Writes hold it alone, as they would the file's own lock in the kernel, which
 * also keeps the read-modify-write of a partial page whole. A flush needs no lock. */
#include "cow-store/disk/volume.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "cow-store/disk/overlay.h"
#include "cow-store/disk/read-ahead.h"
#include "cow-store/tree/tree.h"

/* What the disk is read from. */
typedef struct {
    Store *store;
    ReadAhead *ahead;
    DiskBase base;
    GPtrArray *overlays; /* the oldest first */
} Layers;

/* Where a read has got to. With no buffer it goes into the pipe, and is of whole pages. */
typedef struct {
    uint64_t offset;
    uint8_t *buffer;
    int pipe_fd;
} Reader;

struct Volume {
    DiskFolder *folder;
    uint64_t size_bytes;

    pthread_rwlock_t lock; /* over the rest */
    _Atomic uint64_t generation;
    Layers layers;
};

static const Overlay *overlay_at(const Volume *volume, size_t index)
{
    return volume->layers.overlays->pdata[index];
}

static bool overlays_load(Volume *volume, GError **error)
{
    if (!disk_folder_read_base(volume->folder, &volume->layers.base, error))
        return false;
    g_autoptr(GArray) numbers = disk_folder_list_overlays(
        volume->folder, volume->layers.base.first_overlay, UINT64_MAX, error);
    if (!numbers)
        return false;
    g_ptr_array_set_size(volume->layers.overlays, 0);
    for (size_t i = 0; i < numbers->len; i++) {
        Overlay *overlay = overlay_open(volume->folder, g_array_index(numbers, uint64_t, i),
                                        volume->layers.base.tree.size_bytes, false, error);
        if (!overlay)
            return false;
        g_ptr_array_add(volume->layers.overlays, overlay);
    }
    return true;
}

/* The engine may rebase meanwhile, and remove overlays. The generation then tells. */
static bool volume_load(Volume *volume, GError **error)
{
    for (;;) {
        g_autoptr(GError) cause = NULL;
        uint64_t generation = volume->folder->live->generation;
        bool loaded = overlays_load(volume, &cause);
        if (generation != volume->folder->live->generation)
            continue;
        if (loaded)
            volume->generation = generation;
        else
            g_propagate_error(error, g_steal_pointer(&cause));
        return loaded;
    }
}

static void lock_init(pthread_rwlock_t *lock)
{
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(lock, &attributes);
    pthread_rwlockattr_destroy(&attributes);
}

static bool folder_lock(const DiskFolder *folder, GError **error)
{
    if (!folder->live)
        return fail(error, TINE_ERROR_WRONG_STATE, "the engine has not opened the disk %s",
                    folder->path);
    if (flock(folder->fd, LOCK_EX | LOCK_NB) < 0)
        return fail_errno(error, "another server may have the disk %s", folder->path);
    return true;
}

Volume *volume_open(Store *store, DiskFolder *folder, GError **error)
{
    g_autoptr(Volume) volume = g_new0(Volume, 1);
    volume->layers.store = store;
    volume->folder = folder;
    volume->layers.ahead = read_ahead_new(store);
    volume->layers.overlays = g_ptr_array_new_with_free_func((GDestroyNotify)overlay_free);
    lock_init(&volume->lock);
    if (!folder_lock(folder, error) || !volume_load(volume, error))
        return NULL;
    volume->size_bytes = volume->layers.base.tree.size_bytes;
    if (folder->live->durable_writes != folder->live->writes)
        for (size_t i = 0; i < volume->layers.overlays->len; i++)
            overlay_mark_unconfirmed(folder, overlay_at(volume, i));
    return g_steal_pointer(&volume);
}

void volume_free(Volume *volume)
{
    read_ahead_free(volume->layers.ahead);
    g_ptr_array_unref(volume->layers.overlays);
    pthread_rwlock_destroy(&volume->lock);
    disk_folder_free(volume->folder);
    g_free(volume);
}

static bool volume_is_current(const Volume *volume)
{
    return volume->generation == volume->folder->live->generation;
}

/* Takes the lock, but only on success. */
static bool volume_lock(Volume *volume, bool alone, GError **error)
{
    if (!overlays_check(volume->folder, error))
        return false;
    if (!alone) {
        pthread_rwlock_rdlock(&volume->lock);
        if (volume_is_current(volume))
            return true;
        pthread_rwlock_unlock(&volume->lock);
    }
    pthread_rwlock_wrlock(&volume->lock);
    if (volume_is_current(volume) || volume_load(volume, error))
        return true;
    pthread_rwlock_unlock(&volume->lock);
    return false;
}

/* Releases the lock. A request that began before a rebase may find that the nodes of the old base
 * have been collected. This then drops the error and returns true, and the request must be made
 * again. */
static bool volume_unlock_and_retry(Volume *volume, GError **cause, GError **error)
{
    bool retry = *cause && (*cause)->code == TINE_ERROR_DAMAGED && !volume_is_current(volume);
    pthread_rwlock_unlock(&volume->lock);
    if (*cause && !retry)
        g_propagate_error(error, g_steal_pointer(cause));
    g_clear_error(cause);
    return retry;
}

static void reader_advance(Reader *reader, uint64_t end)
{
    if (reader->buffer)
        reader->buffer += end - reader->offset;
    reader->offset = end;
}

static bool base_read(const Layers *layers, const Reader *reader, uint64_t end, GError **error)
{
    const Tree *tree = &layers->base.tree;
    PageRun run = {reader->offset / PAGE_BYTES, page_count_for(end)};
    read_ahead_note(layers->ahead, tree, run);
    if (!reader->buffer)
        return tree_splice(layers->store, tree, run.first, run.end, reader->pipe_fd, error);
    return tree_read(layers->store, tree, reader->buffer, end - reader->offset, reader->offset,
                     error);
}

static bool overlay_read(const Overlay *overlay, const Reader *reader, uint64_t end)
{
    if (reader->buffer)
        return file_read_at(overlay->fd, reader->buffer, end - reader->offset, reader->offset);
    errno = EIO; /* for a file that ends early */
    for (off_t offset = (off_t)reader->offset; (uint64_t)offset < end;)
        if (splice(overlay->fd, &offset, reader->pipe_fd, NULL, end - offset, SPLICE_F_NONBLOCK) <=
            0)
            return false;
    return true;
}

/* Reads on up to `end`, from the base and its first `depth` overlays. */
static bool read_to_depth(const Layers *layers, size_t depth, Reader *reader, uint64_t end,
                          GError **error)
{
    if (reader->offset >= end)
        return true;
    if (depth == 0) {
        bool done = base_read(layers, reader, end, error);
        reader_advance(reader, end);
        return done;
    }
    const Overlay *overlay = layers->overlays->pdata[depth - 1];
    PageRun rest = {reader->offset / PAGE_BYTES, page_count_for(end)}, run;
    while (page_set_next_run(overlay->pages, &rest, &run)) {
        uint64_t stop = MIN(run.end * PAGE_BYTES, end);
        if (!read_to_depth(layers, depth - 1, reader, run.first * PAGE_BYTES, error))
            return false;
        if (!overlay_read(overlay, reader, stop))
            return fail_errno(error, "cannot read %s", overlay->path);
        reader_advance(reader, stop);
    }
    return read_to_depth(layers, depth - 1, reader, end, error);
}

static bool layers_read(const Layers *layers, Reader reader, size_t size, GError **error)
{
    return read_to_depth(layers, layers->overlays->len, &reader, reader.offset + size, error);
}

static bool reader_run(Volume *volume, Reader reader, size_t size, GError **error)
{
    for (;;) {
        if (!volume_lock(volume, false, error))
            return false;
        fault_point("volume.read");
        g_autoptr(GError) cause = NULL;
        /* What is in a pipe cannot be taken back, so a splice is never made again. */
        bool done = layers_read(&volume->layers, reader, size, reader.buffer ? &cause : error);
        if (!volume_unlock_and_retry(volume, &cause, error))
            return done;
    }
}

bool volume_read(Volume *volume, void *out, size_t size, uint64_t offset, GError **error)
{
    return reader_run(volume, (Reader){offset, out, -1}, size, error);
}

bool volume_splice(Volume *volume, int pipe_fd, size_t size, uint64_t offset, GError **error)
{
    return reader_run(volume, (Reader){offset, NULL, pipe_fd}, size, error);
}

static bool pages_write(Volume *volume, PageRun run, const void *pages, GError **error)
{
    GPtrArray *overlays = volume->layers.overlays;
    uint64_t active = volume->folder->live->active_overlay;
    if (overlays->len == 0 || overlay_at(volume, overlays->len - 1)->number != active) {
        Overlay *overlay = overlay_open(volume->folder, active, volume->size_bytes, true, error);
        if (!overlay)
            return false;
        g_ptr_array_add(overlays, overlay);
        volume->folder->live->overlay_count++;
    }
    return overlay_write(overlays->pdata[overlays->len - 1], run, pages, error);
}

static bool note_page(uint64_t number, const PageId *id, void *set, GError **error)
{
    page_set_add(set, (PageRun){number, number + 1});
    return true;
}

/* Guests discard whole disks that are mostly empty, so this touches only pages that have data. */
static bool pages_zero(Volume *volume, PageRun range, GError **error)
{
    g_autoptr(PageSet) used = page_set_new();
    PageRun run;
    if (!tree_visit_pages(volume->layers.store, &volume->layers.base.tree, range.first, range.end,
                          note_page, used, error))
        return false;
    for (size_t i = 0; i < volume->layers.overlays->len; i++)
        for (PageRun rest = range; page_set_next_run(overlay_at(volume, i)->pages, &rest, &run);)
            page_set_add(used, run);

    while (page_set_next_run(used, &range, &run))
        if (!pages_write(volume, run, NULL, error))
            return false;
    return true;
}

/* Writes a part of one page. */
static bool page_patch(Volume *volume, const void *data, size_t size, uint64_t offset,
                       GError **error)
{
    uint64_t number = offset / PAGE_BYTES, start = number * PAGE_BYTES;
    uint8_t page[PAGE_BYTES];
    if (!layers_read(&volume->layers, (Reader){start, page, -1}, sizeof page, error))
        return false;
    if (data)
        memcpy(page + (offset - start), data, size);
    else
        memset(page + (offset - start), 0, size);
    return pages_write(volume, (PageRun){number, number + 1}, page, error);
}

static bool bytes_write(Volume *volume, const uint8_t *data, size_t size, uint64_t offset,
                        GError **error)
{
    for (size_t done = 0, length; done < size; done += length) {
        const uint8_t *piece = data ? data + done : NULL;
        uint64_t start = offset + done;
        PageRun whole = {start / PAGE_BYTES, (offset + size) / PAGE_BYTES};
        bool written;
        if (start % PAGE_BYTES != 0 || whole.first == whole.end) {
            length = MIN(size - done, PAGE_BYTES - start % PAGE_BYTES);
            written = page_patch(volume, piece, length, start, error);
        } else {
            length = (whole.end - whole.first) * PAGE_BYTES;
            written =
                piece ? pages_write(volume, whole, piece, error) : pages_zero(volume, whole, error);
        }
        if (!written)
            return false;
    }
    return true;
}

bool volume_write(Volume *volume, const void *data, size_t size, uint64_t offset, GError **error)
{
    for (;;) {
        if (!volume_lock(volume, true, error))
            return false;
        g_autoptr(GError) cause = NULL;
        bool done = bytes_write(volume, data, size, offset, &cause);
        volume->folder->live->writes++;
        if (!volume_unlock_and_retry(volume, &cause, error))
            return done;
    }
}

bool volume_flush(Volume *volume, GError **error)
{
    return overlays_flush(volume->folder, volume->size_bytes, error);
}
