/* A disk's folder, which is all that the engine and the disk server share. Private to the disks.
 * Any thread may call. */
#pragma once

#include <stdatomic.h>

#include "cow-store/tree/tree.h"

/* The file "base". Only the engine writes it. */
typedef struct {
    Tree tree;
    uint64_t first_overlay; /* those before it have gone into the tree */
} DiskBase;

/* The file "live", mapped by both processes. It is never synced, and counts for one boot only. */
typedef struct {
    char boot_id[40];
    _Atomic uint64_t active_overlay; /* the engine raises it to seal */
    _Atomic uint64_t generation;     /* the engine raises it after it has changed the base */
    _Atomic uint64_t writes;         /* the server raises it before it acknowledges a write */
    _Atomic uint64_t durable_writes; /* `writes` as it was before the latest flush */
    _Atomic uint64_t failed_overlay; /* one that the kernel could not write back, or 0 */
    _Atomic uint64_t unconfirmed;    /* bit N % 64: an error of overlay N may have been missed */
    _Atomic uint64_t overlay_count;  /* never more than exist, unless somebody has deleted one */
} DiskLive;

typedef struct {
    char *path;
    int fd;         /* reads go through this, so they never reach a new disk at the same path */
    DiskLive *live; /* NULL if the engine has not opened the disk since the host started */
} DiskFolder;

DiskFolder *disk_folder_open(const char *path, GError **error);
void disk_folder_free(DiskFolder *folder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DiskFolder, disk_folder_free)

/* Makes and maps "live" anew, for this boot. */
bool disk_folder_make_live(DiskFolder *folder, uint64_t active_overlay, GError **error);

bool disk_folder_read_base(const DiskFolder *folder, DiskBase *base, GError **error);

/* For a new folder, which nothing names yet. Only the second makes it and its base durable. */
bool disk_folder_write_first_base(const DiskFolder *folder, const DiskBase *base, GError **error);
bool disk_folder_sync(const DiskFolder *folder, GError **error);

/* Atomic and durable. */
bool disk_folder_write_base(const DiskFolder *folder, const DiskBase *base, GError **error);

/* The numbers (uint64_t) of the overlays from `first` up to `end` that exist, ascending. */
GArray *disk_folder_list_overlays(const DiskFolder *folder, uint64_t first, uint64_t end,
                                  GError **error);

/* Free with g_free(). */
char *overlay_name(uint64_t number);
