/* A guest's files as a scan found them: a listing, and the disk that its extents point into. The
 * host never parses a guest's file system, and reads only the bytes that a listing names. Calls
 * block. */
#pragma once

#include "cow-store/tree/tree.h"
#include "engine/operations/compare/listing.h"

typedef struct {
    Listing *listing;
    /* The disk is in the store, or else it is a file. */
    Store *store;
    Tree disk;
    Pin *pin;
    int disk_fd;
} ScanResult;

/* These take over `listing`, and the second `disk_fd` too. The first pins the tree. */
ScanResult *scan_result_in_store(Listing *listing, Store *store, const Tree *disk);
ScanResult *scan_result_in_file(Listing *listing, int disk_fd);
void scan_result_free(ScanResult *scan);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ScanResult, scan_result_free)

/* Any range inside a regular file. */
bool scan_result_read(const ScanResult *scan, const ListedFile *file, void *out, size_t size,
                      uint64_t offset, GError **error);

/* What differs between two scans. Changes borrow from both. */

/* Two ListedFiles, ListedAttributes, ListedProcesses or ListedPorts. One is NULL for what was added
 * or removed. */
typedef struct {
    const void *before;
    const void *after;
    bool content_differs; /* of two regular files */
} Change;

/* The size of the pages that differ between any two trees. The smaller is padded with zeros. */
bool pages_compare(Store *store, const Tree *before, const Tree *after, uint64_t *bytes, Task *task,
                   GError **error);

/* Changes of type, content, target, device, mode, owner or extended attributes, in the listings'
 * order. Times are ignored: a new time is no change, and an equal one proves nothing. */
GArray *files_compare(const ScanResult *before, const ScanResult *after, Task *task,
                      GError **error);

/* The Changes to the extended attributes of a file, which one side may lack. */
GArray *attributes_compare(const ListedFile *before, const ListedFile *after);

/* The Changes for what only one of two sorted arrays has. */
GArray *members_compare(const GPtrArray *before, const GPtrArray *after, GCompareFunc compare);
