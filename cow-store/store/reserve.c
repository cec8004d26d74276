#include "cow-store/store/reserve.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "cow-store/base/scope.h"

enum {
    RESERVE_BYTES = 16 << 20,
    /* A little at a time, since guests that wait for room take whatever is released. */
    RELEASE_BYTES = 2 << 20,
    REFILL_BYTES = 256 << 10,
};

struct Reserve {
    char *path;
    pthread_mutex_t mutex; /* over the file */
};

static off_t file_measure(const char *path)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return 0;
    return MIN(status.st_size - status.st_size % REFILL_BYTES, RESERVE_BYTES);
}

Reserve *reserve_open(const char *directory)
{
    Reserve *reserve = g_new(Reserve, 1);
    *reserve = (Reserve){
        .path = g_build_filename(directory, RESERVE_FILE, NULL),
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    /* A copy of the file may have holes. */
    struct stat status;
    if (stat(reserve->path, &status) == 0 && status.st_blocks * S_BLKSIZE < status.st_size)
        while (reserve_release(reserve))
            continue;
    reserve_refill(reserve);
    return reserve;
}

void reserve_free(Reserve *reserve)
{
    g_free(reserve->path);
    g_free(reserve);
}

bool reserve_yield(const char *path)
{
    off_t bytes = file_measure(path);
    return bytes > 0 && truncate(path, MAX(bytes - RELEASE_BYTES, 0)) == 0;
}

bool reserve_release(Reserve *reserve)
{
    LOCK_SCOPE(&reserve->mutex);
    return reserve_yield(reserve->path);
}

void reserve_share(Reserve *reserve)
{
    LOCK_SCOPE(&reserve->mutex);
    if (file_measure(reserve->path) >= RESERVE_BYTES / 2 + RELEASE_BYTES)
        reserve_yield(reserve->path);
}

bool reserve_refill(Reserve *reserve)
{
    LOCK_SCOPE(&reserve->mutex);
    off_t bytes = file_measure(reserve->path);
    if (bytes == RESERVE_BYTES)
        return true;
    auto_fd int fd = open(reserve->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    while (fd >= 0 && bytes < RESERVE_BYTES && fallocate(fd, 0, bytes, REFILL_BYTES) == 0)
        bytes += REFILL_BYTES;
    return bytes == RESERVE_BYTES;
}
