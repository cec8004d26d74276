#include "cow-store/nbd/pipes.h"

#include <fcntl.h>

#include "cow-store/base/scope.h"

enum {
    MAX_PIPES = 16 /* a quarter of what the kernel grants a user by default */
};

struct PipePool {
    pthread_mutex_t mutex;
    size_t taken_count;
    size_t spare_count;
    Pipe spare[MAX_PIPES];
};

static void pipe_close(Pipe pipe)
{
    close(pipe.read_fd);
    close(pipe.write_fd);
}

static bool pipe_open(Pipe *pipe)
{
    int fds[2];
    if (pipe2(fds, O_CLOEXEC) < 0)
        return false;
    *pipe = (Pipe){fds[0], fds[1]};
    if (fcntl(pipe->write_fd, F_SETPIPE_SZ, PIPE_BYTES) >= 0)
        return true;
    pipe_close(*pipe);
    return false;
}

PipePool *pipe_pool_new(void)
{
    PipePool *pool = g_new0(PipePool, 1);
    pthread_mutex_init(&pool->mutex, NULL);
    return pool;
}

void pipe_pool_free(PipePool *pool)
{
    for (size_t i = 0; i < pool->spare_count; i++)
        pipe_close(pool->spare[i]);
    pthread_mutex_destroy(&pool->mutex);
    g_free(pool);
}

bool pipe_pool_take(PipePool *pool, Pipe *pipe)
{
    LOCK_SCOPE(&pool->mutex);
    if (pool->spare_count > 0)
        *pipe = pool->spare[--pool->spare_count];
    else if (pool->taken_count == MAX_PIPES || !pipe_open(pipe))
        return false;
    pool->taken_count++;
    return true;
}

void pipe_pool_give_back(PipePool *pool, Pipe pipe, bool empty)
{
    LOCK_SCOPE(&pool->mutex);
    pool->taken_count--;
    if (empty)
        pool->spare[pool->spare_count++] = pipe;
    else
        pipe_close(pipe);
}

bool pipe_drain(Pipe pipe, int socket, size_t size)
{
    while (size > 0) {
        ssize_t moved = TEMP_FAILURE_RETRY(splice(pipe.read_fd, NULL, socket, NULL, size, 0));
        if (moved <= 0)
            return false;
        size -= moved;
    }
    return true;
}
