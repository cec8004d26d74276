#include "engine/import/spool.h"

#include <fcntl.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "engine/engine-private.h"

enum {
    HOLE_BYTES = 4096
};

int spool_open(Engine *engine, GError **error)
{
    g_autofree char *scratch = platform_path(engine->platform, HOME_SCRATCH, NULL);
    if (!directory_make(scratch, 0700, error))
        return -1;
    g_autofree char *path = g_build_filename(scratch, ".input-XXXXXX", NULL);
    auto_fd int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0 || unlink(path) < 0) {
        fail_errno(error, "cannot make a file in %s", scratch);
        return -1;
    }
    return g_steal_fd(&fd);
}

static bool is_zero(const uint8_t *data, size_t size)
{
    return data[0] == 0 && memcmp(data, data + 1, size - 1) == 0;
}

bool spool_append(int fd, const uint8_t *data, size_t size, uint64_t offset, GError **error)
{
    bool written = ftruncate(fd, (off_t)(offset + size)) == 0;
    size_t start = 0;
    for (size_t at = 0, length; written && at < size; at += length) {
        length = MIN(size - at, HOLE_BYTES - (offset + at) % HOLE_BYTES);
        if (is_zero(data + at, length)) {
            written = file_write_at(fd, data + start, at - start, offset + start);
            start = at + length;
        }
    }
    return (written && file_write_at(fd, data + start, size - start, offset + start)) ||
           fail_errno(error, "cannot store the input");
}
