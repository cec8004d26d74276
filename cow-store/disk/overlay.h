/* The writes to a disk between two seals. Private to the disks. Threads may share an Overlay for as
 * long as none changes it. */
#pragma once

#include "cow-store/disk/folder.h"
#include "cow-store/disk/page-set.h"

typedef struct {
    uint64_t number;
    int fd;         /* a page lies at its offset in the disk */
    PageSet *pages; /* those that the overlay has; what lies elsewhere in the file means nothing */
    char *path;
    uint64_t size_bytes; /* of the disk */
    uint64_t log_length;
} Overlay;

/* With `create`, a missing overlay starts empty; without, it is TINE_ERROR_FILE_MISSING. */
Overlay *overlay_open(const DiskFolder *folder, uint64_t number, uint64_t size_bytes, bool create,
                      GError **error);
void overlay_free(Overlay *overlay);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Overlay, overlay_free)

/* `pages` may be NULL, for zeros. On return the write survives the death of this process. */
bool overlay_write(Overlay *overlay, PageRun run, const void *pages, GError **error);

/* Makes every acknowledged write to a disk durable. Either process may call, at any time. */
bool overlays_flush(const DiskFolder *folder, uint64_t size_bytes, GError **error);

/* Makes sure that the overlays before `end` will read as they were written. It moves no mark, and
 * so needs no room. */
bool overlays_sync_sealed(const DiskFolder *folder, uint64_t end, uint64_t size_bytes,
                          GError **error);

/* Fails with TINE_ERROR_DAMAGED once the host has failed to write an overlay back, as do the two
 * above. It does not block. */
bool overlays_check(const DiskFolder *folder, GError **error);

/* For an overlay that has unsynced pages, and that perhaps no process has had open all along. The
 * kernel forgets a file's error with its inode. */
void overlay_mark_unconfirmed(const DiskFolder *folder, const Overlay *overlay);

/* After a restart of the host, or a failed write-back: forgets the pages that no flush covered. */
bool overlay_recover(const DiskFolder *folder, uint64_t number, uint64_t size_bytes,
                     GError **error);
