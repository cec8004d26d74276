#include "cow-store/store/reserve.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "cow-store/base/scope.h"

enum {
    RESERVE_BYTES = 16 << 20,
    /* What is released is anybody's, and guests that wait for room are quick to take it. */
    RELEASE_BYTES = 2 << 20,
    REFILL_BYTES = 256 << 10,
};

struct Reserve {
    char *path;
    pthread_mutex_t mutex; /* over the file and its size */
    off_t bytes;
};

Reserve *reserve_open(const char *directory)
{
    Reserve *reserve = g_new(Reserve, 1);
    *reserve = (Reserve){
        .path = g_build_filename(directory, RESERVE_FILE, NULL),
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    /* A copy of the file may have holes. */
    struct stat status;
    if (stat(reserve->path, &status) == 0 && status.st_blocks * S_BLKSIZE >= status.st_size)
        reserve->bytes = MIN(status.st_size - status.st_size % REFILL_BYTES, RESERVE_BYTES);
    reserve_refill(reserve);
    return reserve;
}

void reserve_free(Reserve *reserve)
{
    g_free(reserve->path);
    g_free(reserve);
}

bool reserve_release(Reserve *reserve)
{
    LOCK_SCOPE(&reserve->mutex);
    off_t rest = MAX(reserve->bytes - RELEASE_BYTES, 0);
    if (reserve->bytes == 0 || truncate(reserve->path, rest) < 0)
        return false;
    reserve->bytes = rest;
    return true;
}

bool reserve_refill(Reserve *reserve)
{
    LOCK_SCOPE(&reserve->mutex);
    if (reserve->bytes == RESERVE_BYTES)
        return true;
    auto_fd int fd = open(reserve->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    while (fd >= 0 && reserve->bytes < RESERVE_BYTES &&
           fallocate(fd, 0, reserve->bytes, REFILL_BYTES) == 0)
        reserve->bytes += REFILL_BYTES;
    return reserve->bytes == RESERVE_BYTES;
}
