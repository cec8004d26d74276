#include "engine/operations/compare/scene.h"

#include <string.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"

Scene *scene_in_store(Listing *listing, Store *store, const Tree *disk)
{
    return g_memdup2(&(Scene){listing, store, *disk, pin_new(store, disk, 1), -1}, sizeof(Scene));
}

Scene *scene_in_file(Listing *listing, int disk_fd)
{
    return g_memdup2(&(Scene){.listing = listing, .disk_fd = disk_fd}, sizeof(Scene));
}

void scene_free(Scene *scene)
{
    listing_free(scene->listing);
    g_clear_pointer(&scene->pin, pin_free);
    fd_clear(&scene->disk_fd);
    g_free(scene);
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

uint64_t listed_file_skip_hole(const ListedFile *file, uint64_t offset)
{
    if (file->data && offset < file->data->len)
        return offset;
    const FileExtent *extent = find_extent(file, offset);
    return extent ? MAX(extent->offset, offset) : file->size_bytes;
}

static bool read_disk(const Scene *scene, void *out, size_t size, uint64_t offset, GError **error)
{
    if (scene->store)
        return tree_read(scene->store, &scene->disk, out, size, offset, error);
    return file_read_at(scene->disk_fd, out, size, offset) ||
           fail_errno(error, "cannot read the copy of the disk");
}

bool scene_read(const Scene *scene, const ListedFile *file, void *out, size_t size, uint64_t offset,
                GError **error)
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
        if (!read_disk(scene, (uint8_t *)out + (start - offset), at - start,
                       extent->disk_offset + (start - extent->offset), error))
            return false;
    }
    return true;
}
