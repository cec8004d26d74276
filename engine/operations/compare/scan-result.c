/* A file that has the same extents on both disks, on pages that the disks share, is unchanged. For
 * two related VMs that settles nearly every file without reading it. The rest are read on the host.
 */
#include "engine/operations/compare/scan-result.h"

#include <string.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "cow-store/store/records.h"

enum {
    CHUNK_BYTES = 256 * 1024,
    /* Of disks that differ by more, every file is read. */
    MAX_LISTED_PAGES = 1 << 20,
};

ScanResult *scan_result_in_store(Listing *listing, Store *store, const Tree *disk)
{
    return g_memdup2(&(ScanResult){listing, store, *disk, pin_new(store, disk, 1), -1},
                     sizeof(ScanResult));
}

ScanResult *scan_result_in_file(Listing *listing, int disk_fd)
{
    return g_memdup2(&(ScanResult){.listing = listing, .disk_fd = disk_fd}, sizeof(ScanResult));
}

void scan_result_free(ScanResult *scan)
{
    listing_free(scan->listing);
    g_clear_pointer(&scan->pin, pin_free);
    fd_clear(&scan->disk_fd);
    g_free(scan);
}

/* The first that ends after `offset`, or NULL. */
static const FileExtent *find_extent(const ListedFile *file, uint64_t offset)
{
    size_t count = file->extents ? file->extents->len : 0;
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        const FileExtent *extent = &g_array_index(file->extents, FileExtent, middle);
        if (extent->offset + extent->size_bytes <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low < count ? &g_array_index(file->extents, FileExtent, low) : NULL;
}

/* The first offset from `offset` on that is not in a hole, or else the file's size. */
static uint64_t listed_file_skip_hole(const ListedFile *file, uint64_t offset)
{
    if (file->data && offset < file->data->len)
        return offset;
    const FileExtent *extent = find_extent(file, offset);
    return extent ? MAX(extent->offset, offset) : file->size_bytes;
}

static bool read_disk(const ScanResult *scan, void *out, size_t size, uint64_t offset,
                      GError **error)
{
    if (scan->store)
        return tree_read(scan->store, &scan->disk, out, size, offset, error);
    return file_read_at(scan->disk_fd, out, size, offset) ||
           fail_errno(error, "cannot read the copy of the disk");
}

bool scan_result_read(const ScanResult *scan, const ListedFile *file, void *out, size_t size,
                      uint64_t offset, GError **error)
{
    memset(out, 0, size);
    if (file->data && offset < file->data->len)
        memcpy(out, file->data->data + offset, MIN(size, file->data->len - offset));

    uint64_t end = offset + size;
    for (uint64_t at = offset; at < end;) {
        const FileExtent *extent = find_extent(file, at);
        if (!extent || extent->offset >= end)
            break;
        uint64_t start = MAX(at, extent->offset);
        at = MIN(end, extent->offset + extent->size_bytes);
        if (!read_disk(scan, (uint8_t *)out + (start - offset), at - start,
                       extent->disk_offset + (start - extent->offset), error))
            return false;
    }
    return true;
}

/* Comparing */

typedef struct {
    const ScanResult *before, *after;
    const TreeDiff *pages; /* NULL if any may differ */
    uint8_t *chunks;       /* one for each scan */
    Task *task;
} ContentComparison;

bool pages_compare(Store *store, const Tree *before, const Tree *after, uint64_t *bytes, Task *task,
                   GError **error)
{
    const Tree *small = before->size_bytes < after->size_bytes ? before : after;
    const Tree *large = small == before ? after : before;
    g_autoptr(Ingest) ingest = ingest_new(store);
    Tree grown = small->size_bytes > 0 ? *small : tree_empty(large->size_bytes);
    if (grown.size_bytes < large->size_bytes &&
        (!tree_grow(ingest, small, large->size_bytes, &grown, error) ||
         !records_commit(store, NULL, ingest, error)))
        return false;
    uint64_t count = 0;
    bool counted =
        large->size_bytes == 0 || tree_count_differences(store, &grown, large, &count, task, error);
    *bytes = count * PAGE_BYTES;
    return counted;
}

static bool extent_is_shared(const FileExtent *extent, const TreeDiff *pages)
{
    uint64_t first = extent->disk_offset / PAGE_BYTES;
    uint64_t last = (extent->disk_offset + extent->size_bytes - 1) / PAGE_BYTES;
    size_t low = 0;
    for (size_t high = pages->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (pages->numbers[middle] < first)
            low = middle + 1;
        else
            high = middle;
    }
    return low == pages->count || pages->numbers[low] > last;
}

static bool content_is_shared(const ListedFile *one, const ListedFile *other, const TreeDiff *pages)
{
    const GArray *extents = one->extents;
    if (!pages || !extents || !other->extents || extents->len != other->extents->len ||
        memcmp(extents->data, other->extents->data, extents->len * sizeof(FileExtent)) != 0)
        return false;
    for (size_t i = 0; i < extents->len; i++)
        if (!extent_is_shared(&g_array_index(extents, FileExtent, i), pages))
            return false;
    return true;
}

static bool compare_content(const ContentComparison *comparison, Change *change, GError **error)
{
    const ListedFile *before = change->before, *after = change->after;
    change->content_differs = before->size_bytes != after->size_bytes;
    if (content_is_shared(before, after, comparison->pages))
        return true;
    uint8_t *one = comparison->chunks, *other = one + CHUNK_BYTES;
    for (uint64_t offset = 0; !change->content_differs;) {
        offset = MIN(listed_file_skip_hole(before, offset), listed_file_skip_hole(after, offset));
        size_t size = MIN(CHUNK_BYTES, before->size_bytes - offset);
        if (size == 0)
            break;
        if (!task_check(comparison->task, error) ||
            !scan_result_read(comparison->before, before, one, size, offset, error) ||
            !scan_result_read(comparison->after, after, other, size, offset, error))
            return false;
        change->content_differs = memcmp(one, other, size) != 0;
        offset += size;
    }
    return true;
}

static bool are_regular_files(const ListedFile *one, const ListedFile *other)
{
    return one && other && one->type == AGENT__FILE_TYPE__FILE_TYPE_FILE &&
           other->type == one->type;
}

/* Every member of either array, paired with its equal in the other if it has one. */
static GArray *pair_up(const GPtrArray *before, const GPtrArray *after, GCompareFunc compare)
{
    GArray *pairs = g_array_new(false, false, sizeof(Change));
    for (size_t i = 0, j = 0; i < before->len || j < after->len;) {
        int order = i == before->len ? 1 : -1;
        if (i < before->len && j < after->len)
            order = compare(&before->pdata[i], &after->pdata[j]);
        Change pair = {.before = order <= 0 ? before->pdata[i++] : NULL,
                       .after = order >= 0 ? after->pdata[j++] : NULL};
        g_array_append_val(pairs, pair);
    }
    return pairs;
}

GArray *attributes_compare(const ListedFile *before, const ListedFile *after)
{
    static const GPtrArray none;
    g_autoptr(GArray) pairs =
        pair_up(before && before->attributes ? before->attributes : &none,
                after && after->attributes ? after->attributes : &none, listed_attribute_compare);
    GArray *changes = g_array_new(false, false, sizeof(Change));
    for (size_t i = 0; i < pairs->len; i++) {
        const Change *pair = &g_array_index(pairs, Change, i);
        const ListedAttribute *one = pair->before, *other = pair->after;
        if (!one || !other || !g_bytes_equal(one->value, other->value))
            g_array_append_val(changes, *pair);
    }
    return changes;
}

static bool metadata_differs(const ListedFile *one, const ListedFile *other)
{
    if (!one || !other || one->type != other->type || one->mode != other->mode ||
        one->uid != other->uid || one->gid != other->gid ||
        g_strcmp0(one->link_target, other->link_target) != 0 ||
        g_strcmp0(one->device, other->device) != 0)
        return true;
    if (!one->attributes && !other->attributes)
        return false;
    g_autoptr(GArray) changes = attributes_compare(one, other);
    return changes->len > 0;
}

GArray *files_compare(const ScanResult *before, const ScanResult *after, Task *task, GError **error)
{
    g_autoptr(TreeDiff) pages = NULL;
    if (before->store && after->store && before->disk.size_bytes == after->disk.size_bytes) {
        pages = tree_diff(before->store, &before->disk, &after->disk, MAX_LISTED_PAGES, error);
        if (!pages)
            return NULL;
    }
    g_autofree uint8_t *chunks = g_malloc_n(2, CHUNK_BYTES);
    const ContentComparison comparison = {before, after, pages && !pages->over_limit ? pages : NULL,
                                          chunks, task};

    g_autoptr(GArray) pairs =
        pair_up(before->listing->files, after->listing->files, listed_file_compare);
    g_autoptr(GArray) changes = g_array_new(false, false, sizeof(Change));
    for (size_t i = 0; i < pairs->len; i++) {
        Change *pair = &g_array_index(pairs, Change, i);
        if (are_regular_files(pair->before, pair->after) &&
            !compare_content(&comparison, pair, error))
            return NULL;
        if (pair->content_differs || metadata_differs(pair->before, pair->after))
            g_array_append_val(changes, *pair);
    }
    return g_steal_pointer(&changes);
}

GArray *members_compare(const GPtrArray *before, const GPtrArray *after, GCompareFunc compare)
{
    g_autoptr(GArray) pairs = pair_up(before, after, compare);
    GArray *changes = g_array_new(false, false, sizeof(Change));
    for (size_t i = 0; i < pairs->len; i++) {
        const Change *pair = &g_array_index(pairs, Change, i);
        if (!pair->before || !pair->after)
            g_array_append_val(changes, *pair);
    }
    return changes;
}
