#include "images/formats/sparse.h"

#include <fcntl.h>
#include <sys/sendfile.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "cow-store/store/page.h"

enum {
    HOLE_BYTES = 4096
};

bool sparse_write(int fd, const void *data, size_t size, uint64_t offset)
{
    const uint8_t *bytes = data;
    size_t start = 0;
    for (size_t at = 0, length; at < size; at += length) {
        length = MIN(size - at, HOLE_BYTES - (offset + at) % HOLE_BYTES);
        if (!bytes_are_zero(bytes + at, length))
            continue;
        if (!file_write_at(fd, bytes + start, at - start, offset + start))
            return false;
        start = at + length;
    }
    return start == size || file_write_at(fd, bytes + start, size - start, offset + start);
}

bool sparse_find_data(int fd, uint64_t *start, uint64_t *end, uint64_t limit)
{
    off_t data = lseek(fd, (off_t)*start, SEEK_DATA);
    /* ENXIO is how SEEK_DATA says that no data is left. */
    if (data < 0 && errno != ENXIO)
        return false;
    *start = *end = data < 0 ? limit : MIN((uint64_t)data, limit);
    if (*start == limit)
        return true;
    off_t hole = lseek(fd, data, SEEK_HOLE);
    *end = MIN((uint64_t)hole, limit);
    return hole >= 0;
}

bool sparse_copy(int from, int to)
{
    off_t size = lseek(from, 0, SEEK_END);
    if (size < 0 || ftruncate(to, size) < 0)
        return false;
    for (uint64_t start = 0, end; start < (uint64_t)size; start = end) {
        if (!sparse_find_data(from, &start, &end, (uint64_t)size) ||
            lseek(to, (off_t)start, SEEK_SET) < 0)
            return false;
        for (off_t offset = (off_t)start; (uint64_t)offset < end;)
            if (sendfile(to, from, &offset, end - (uint64_t)offset) <= 0)
                return false;
    }
    return true;
}

bool sparse_copy_to_name(int from, const char *name, GError **error)
{
    auto_fd int to = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return (to >= 0 && sparse_copy(from, to)) || fail_errno(error, "cannot write %s", name);
}
