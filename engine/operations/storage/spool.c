#include "engine/operations/storage/spool.h"

#include <fcntl.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "engine/core/core.h"
#include "images/formats/sparse.h"

int spool_open(Engine *engine, GError **error)
{
    g_autofree char *scratch = home_path(engine_home(engine), HOME_SCRATCH, NULL);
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

bool spool_append(int fd, const uint8_t *data, size_t size, uint64_t offset, GError **error)
{
    return (ftruncate(fd, (off_t)(offset + size)) == 0 && sparse_write(fd, data, size, offset)) ||
           fail_errno(error, "cannot store the input");
}
