#include "guest-agent/inode/holes.h"

#include <errno.h>
#include <sys/param.h>
#include <unistd.h>

/* Moves to the next data, or to the end. Some files, as those of /proc, refuse these seeks or give
 * answers that mean nothing, and all that is left of them counts as data. */
static bool reader_skip_hole(SparseReader *reader)
{
    reader->data_end = INT64_MAX;
    off_t start = lseek(reader->fd, reader->offset, SEEK_DATA);
    if (start < 0 && errno == ENXIO)
        start = lseek(reader->fd, 0, SEEK_END);
    if (start < 0)
        return true;
    reader->offset = MAX(reader->offset, start);
    off_t end = lseek(reader->fd, reader->offset, SEEK_HOLE);
    if (end > reader->offset)
        reader->data_end = end;
    return lseek(reader->fd, reader->offset, SEEK_SET) >= 0;
}

ssize_t sparse_reader_next(SparseReader *reader, void *buffer, size_t capacity, bool *is_hole)
{
    off_t start = reader->offset;
    if (reader->finds_holes && start == reader->data_end && !reader_skip_hole(reader))
        return -1;
    *is_hole = reader->offset > start;
    if (*is_hole)
        return reader->offset - start;
    if (reader->finds_holes)
        capacity = MIN(capacity, (size_t)(reader->data_end - start));
    ssize_t size = TEMP_FAILURE_RETRY(read(reader->fd, buffer, capacity));
    reader->offset += MAX(size, 0);
    return size;
}

bool hole_append(int fd, uint64_t size_bytes)
{
    off_t end = lseek(fd, 0, SEEK_CUR);
    if (end < 0)
        return false;
    if (__builtin_add_overflow(end, size_bytes, &end)) {
        errno = EFBIG;
        return false;
    }
    return ftruncate(fd, end) == 0 && lseek(fd, end, SEEK_SET) == end;
}
