/* Pipes, in which the pages of a read gather without being copied. A user may have only so many
 * large ones, so all clients share a few. Private to this folder. Any thread may call. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    PIPE_BYTES = 1 << 20 /* the most that needs no privilege */
};

typedef struct {
    int read_fd;
    int write_fd;
} Pipe;

typedef struct PipePool PipePool;

PipePool *pipe_pool_new(void);
void pipe_pool_free(PipePool *pool);

/* Gives an empty pipe, or false if none can be had at once. */
bool pipe_pool_take(PipePool *pool, Pipe *pipe);

/* A pipe that may still hold something is closed, so that it never reaches another client. */
void pipe_pool_give_back(PipePool *pool, Pipe pipe, bool empty);

/* Passes `size` bytes on. Blocks; false means that the client is gone. */
bool pipe_drain(Pipe pipe, int socket, size_t size);
