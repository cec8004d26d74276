/* A writable disk, as the engine sees it: a tree, under overlays that the disk server fills. Each
 * disk has a folder of its own. No call talks to the server, or needs it to be running.
 *
 * A snapshot goes:  disk_flush, pause the guest, disk_seal, resume the guest,
 *                   disk_ingest, records_commit, disk_rebase.
 * The content of the disk is the same after a failure or a crash at any of these steps, and the
 * next snapshot takes in whatever this one left.
 *
 * Calls block unless they say otherwise. One thread at a time may use a Disk. */
#pragma once

#include "cow-store/tree/tree.h"

typedef struct Disk Disk;

/* Makes the folder `directory`, in a parent that exists, and syncs it in the background so that a
 * VM can start meanwhile. The tree must be committed before the disk is read, and kept until this
 * returns (see pin.h). Its size must be a whole number of pages. */
Disk *disk_begin(const char *directory, const Tree *tree, GError **error);

/* Waits for that sync. The disk can be used in every way before, but commit no record that names it
 * until this has succeeded. It may be called again, and on any disk. */
bool disk_wait_durable(Disk *disk, GError **error);

/* Finishes what a crash interrupted. After a restart of the host, the disk is served only once this
 * has been called, and holds every write that was flushed. */
Disk *disk_open(const char *directory, GError **error);

/* Leaves the folder as it is, and the disk served. */
void disk_free(Disk *disk);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Disk, disk_free)

/* Removes a disk, even a half-made one; a missing one is fine. Remove its exports first. */
bool disk_delete(const char *directory, GError **error);

/* The base of a disk that need not be open, and may be in use. No crash brings back an earlier one,
 * so a collection can go by it. */
bool disk_read_base(const char *directory, Tree *base, GError **error);

/* These two do not block. The base is the tree under the overlays, and has the disk's size. */
const char *disk_directory(const Disk *disk);
Tree disk_base(const Disk *disk);

/* Makes every acknowledged write durable, so that the guest's next flush has nothing to do. */
bool disk_flush(Disk *disk, GError **error);

/* Fails with TINE_ERROR_DAMAGED once a sync, in any process, has shown that the host lost writes.
 * So do disk_flush() and disk_ingest() from then on, and the server refuses every request. It does
 * not block. */
bool disk_check(const Disk *disk, GError **error);

/* Makes such a disk usable again, as a power cut would have left it: with every write that was
 * flushed. No guest may have it. */
bool disk_drop_unflushed(Disk *disk, GError **error);

/* Closes the active overlay, so that later writes go to a new one. No write may be in flight: the
 * guest is paused and drained, or gone. This only touches shared memory, so it needs no preparation
 * and cannot fail. */
void disk_seal(Disk *disk);

/* The content of the disk at its latest seal. The guest may be running. */
bool disk_ingest(Disk *disk, Ingest *ingest, Tree *out, GError **error);

/* Makes the tree of the latest disk_ingest(), which must be committed by now, the base, and drops
 * the overlays that went into it. The guest may be running. */
bool disk_rebase(Disk *disk, GError **error);
