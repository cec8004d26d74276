/* The engine's side of a disk. The server makes an overlay when it first writes to it, so sealing
 * is only a matter of raising the number of the active one. */
#include "cow-store/disk/disk.h"

#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "cow-store/disk/overlay.h"
#include "cow-store/store/objects.h"
#include "cow-store/tree/editor.h"

struct Disk {
    DiskFolder *folder;
    DiskBase base;
    DiskBase ingested; /* what disk_rebase() makes the base */
    Pin *pin;          /* on `base`, which a rebase that fails may leave unnamed in the folder */
    uint64_t sealed_writes; /* at least the count of writes at the latest seal */

    bool syncing;
    pthread_t syncer;
    GError *sync_error; /* the syncer's until it is joined */
};

static void *folder_sync(void *data)
{
    Disk *disk = data;
    if (fault_check("disk.first-sync", &disk->sync_error))
        disk_folder_sync(disk->folder, &disk->sync_error);
    return NULL;
}

static bool disk_populate(Disk *disk, const char *directory, GError **error)
{
    disk->folder = disk_folder_open(directory, error);
    if (!disk->folder || !fault_check("disk.populate", error) ||
        !disk_folder_write_first_base(disk->folder, &disk->base, error) ||
        !disk_folder_make_live(disk->folder, disk->base.first_overlay, error))
        return false;
    disk->syncing = pthread_create(&disk->syncer, NULL, folder_sync, disk) == 0;
    if (!disk->syncing)
        folder_sync(disk);
    return true;
}

Disk *disk_begin(const char *directory, const Tree *tree, GError **error)
{
    if (tree->size_bytes == 0 || tree->size_bytes % PAGE_BYTES != 0) {
        fail(error, TINE_ERROR_INVALID, "a disk's size must be a multiple of %d, not %" PRIu64,
             PAGE_BYTES, tree->size_bytes);
        return NULL;
    }
    if (mkdir(directory, 0700) < 0) {
        fail_errno(error, "cannot make the disk %s", directory);
        return NULL;
    }
    g_autoptr(Disk) disk = g_new0(Disk, 1);
    disk->base = disk->ingested = (DiskBase){*tree, 1};
    if (!disk_populate(disk, directory, error)) {
        disk_delete(directory, NULL);
        return NULL;
    }
    return g_steal_pointer(&disk);
}

bool disk_wait_durable(Disk *disk, GError **error)
{
    if (disk->syncing)
        pthread_join(disk->syncer, NULL);
    disk->syncing = false;
    if (disk->sync_error)
        g_propagate_error(error, g_error_copy(disk->sync_error));
    return !disk->sync_error;
}

/* Sets `*end` to the number after the last overlay's. */
static bool overlays_recover(Disk *disk, uint64_t *end, GError **error)
{
    *end = disk->base.first_overlay;
    g_autoptr(GArray) numbers = disk_folder_list_overlays(disk->folder, *end, UINT64_MAX, error);
    if (!numbers)
        return false;
    for (size_t i = 0; i < numbers->len; i++) {
        uint64_t number = g_array_index(numbers, uint64_t, i);
        if (!overlay_recover(disk->folder, number, disk->base.tree.size_bytes, error))
            return false;
        *end = number + 1;
    }
    fault_point("disk.recovered");
    return true;
}

static bool disk_recover(Disk *disk, GError **error)
{
    /* If a server has the disk, the host has not restarted: a guest needs its unflushed writes. */
    if (flock(disk->folder->fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        return fail(error, TINE_ERROR_DAMAGED, "%s/live has been deleted while the disk is in use",
                    disk->folder->path);
    flock(disk->folder->fd, LOCK_UN);
    uint64_t end;
    return overlays_recover(disk, &end, error) && disk_folder_make_live(disk->folder, end, error);
}

bool disk_check(const Disk *disk, GError **error)
{
    return overlays_check(disk->folder, error);
}

bool disk_drop_unflushed(Disk *disk, GError **error)
{
    uint64_t end;
    if (!overlays_recover(disk, &end, error))
        return false;
    DiskLive *live = disk->folder->live;
    live->active_overlay = MAX(end, live->active_overlay);
    live->durable_writes = live->writes;
    live->generation++;
    live->unconfirmed = 0;
    live->failed_overlay = 0;
    return true;
}

/* The generation rises first, so a server that misses an overlay also finds that it must reload. */
static bool disk_publish_base(Disk *disk, bool synced, GError **error)
{
    disk->folder->live->generation++;
    g_autoptr(GArray) merged =
        disk_folder_list_overlays(disk->folder, 0, disk->base.first_overlay, error);
    if (!merged)
        return false;
    /* A base that a crash left renamed but unsynced must be durable before the overlays go. */
    if (merged->len > 0 && !synced && !directory_sync(disk->folder->path, error))
        return false;
    for (size_t i = 0; i < merged->len; i++) {
        g_autofree char *name = overlay_name(g_array_index(merged, uint64_t, i));
        if (disk->folder->live->overlay_count > 0)
            disk->folder->live->overlay_count--;
        if (!fault_check("disk.drop-overlay", NULL) || unlinkat(disk->folder->fd, name, 0) < 0)
            return fail_errno(error, "cannot remove %s/%s", disk->folder->path, name);
    }
    return true;
}

Disk *disk_open(const char *directory, GError **error)
{
    g_autoptr(Disk) disk = g_new0(Disk, 1);
    disk->folder = disk_folder_open(directory, error);
    if (!disk->folder || !disk_folder_read_base(disk->folder, &disk->base, error) ||
        (!disk->folder->live && !disk_recover(disk, error)) ||
        !disk_publish_base(disk, false, error))
        return NULL;
    disk->ingested = disk->base;
    DiskLive *live = disk->folder->live;
    disk->sealed_writes = live->writes;
    /* The first release left this set when the overlay went. */
    uint64_t failed = live->failed_overlay;
    if (failed != 0 && failed < disk->base.first_overlay)
        live->failed_overlay = 0;
    return g_steal_pointer(&disk);
}

void disk_free(Disk *disk)
{
    disk_wait_durable(disk, NULL);
    g_clear_error(&disk->sync_error);
    g_clear_pointer(&disk->pin, pin_free);
    g_clear_pointer(&disk->folder, disk_folder_free);
    g_free(disk);
}

bool disk_delete(const char *directory, GError **error)
{
    /* The base goes first, so that what a crash leaves is no disk rather than an older one. */
    g_autofree char *base = g_build_filename(directory, "base", NULL);
    if (!path_remove(base, error))
        return false;
    fault_point("disk.half-deleted");
    return path_remove(directory, error);
}

bool disk_read_base(const char *directory, Tree *base, GError **error)
{
    g_autoptr(DiskFolder) folder = disk_folder_open(directory, error);
    DiskBase stored;
    if (!folder || !disk_folder_read_base(folder, &stored, error))
        return false;
    *base = stored.tree;
    /* If merged overlays are still there, the rebase may not be durable yet. */
    g_autoptr(GArray) merged = disk_folder_list_overlays(folder, 0, stored.first_overlay, error);
    return merged && (merged->len == 0 || directory_sync(directory, error));
}

const char *disk_directory(const Disk *disk)
{
    return disk->folder->path;
}

Tree disk_base(const Disk *disk)
{
    return disk->base.tree;
}

bool disk_flush(Disk *disk, GError **error)
{
    return disk_wait_durable(disk, error) &&
           overlays_flush(disk->folder, disk->base.tree.size_bytes, error);
}

void disk_seal(Disk *disk)
{
    disk->folder->live->active_overlay++;
    disk->sealed_writes = disk->folder->live->writes;
    fault_point("disk.sealed");
}

static bool overlay_ingest(const Overlay *overlay, Ingest *ingest, Tree *tree, GError **error)
{
    g_autoptr(TreeEditor) editor = tree_editor_new(ingest, tree);
    PageRun rest = {0, tree->size_bytes / PAGE_BYTES}, run;
    while (page_set_next_run(overlay->pages, &rest, &run))
        if (!tree_editor_copy(editor, overlay->fd, run.first, run.end, error))
            return false;
    return tree_editor_finish(editor, tree, error);
}

/* Only a sync tells whether the kernel still has what was written. A pause has usually made one. */
static bool sealed_sync(const Disk *disk, GError **error)
{
    const DiskFolder *folder = disk->folder;
    if (folder->live->durable_writes >= disk->sealed_writes)
        return overlays_check(folder, error);
    return overlays_sync_sealed(folder, folder->live->active_overlay, disk->base.tree.size_bytes,
                                error);
}

static bool overlays_are_all_there(const Disk *disk, GError **error)
{
    uint64_t made = disk->folder->live->overlay_count;
    g_autoptr(GArray) numbers = disk_folder_list_overlays(disk->folder, 0, UINT64_MAX, error);
    return numbers && (numbers->len >= made ||
                       fail(error, TINE_ERROR_DAMAGED,
                            "an overlay in %s has been deleted, with writes to that disk",
                            disk->folder->path));
}

bool disk_ingest(Disk *disk, Ingest *ingest, Tree *out, GError **error)
{
    DiskBase next = {disk->base.tree, disk->folder->live->active_overlay};
    disk->ingested = disk->base;
    ingest_build_on(ingest, &disk->base.tree);
    g_autoptr(GArray) sealed = disk_folder_list_overlays(disk->folder, disk->base.first_overlay,
                                                         next.first_overlay, error);
    if (!sealed || !overlays_are_all_there(disk, error) || !fault_check("disk.ingest", error) ||
        !sealed_sync(disk, error))
        return false;
    for (size_t i = 0; i < sealed->len; i++) {
        g_autoptr(Overlay) overlay = overlay_open(disk->folder, g_array_index(sealed, uint64_t, i),
                                                  next.tree.size_bytes, false, error);
        if (!overlay || !overlay_ingest(overlay, ingest, &next.tree, error))
            return false;
    }
    if (sealed->len > 0 && !disk->pin)
        disk->pin = pin_new(ingest_store(ingest), &disk->base.tree, 1);
    if (sealed->len > 0)
        disk->ingested = next;
    *out = next.tree;
    return true;
}

bool disk_rebase(Disk *disk, GError **error)
{
    if (disk->ingested.first_overlay == disk->base.first_overlay)
        return true;
    if (!fault_check("disk.rebase", error) ||
        !disk_folder_write_base(disk->folder, &disk->ingested, error))
        return false;
    disk->base = disk->ingested;
    bool published = disk_publish_base(disk, true, error);
    g_clear_pointer(&disk->pin, pin_free);
    return published;
}
