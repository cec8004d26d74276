/* Bytes on their way from one descriptor to another. Neither may block. */
#pragma once

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Set the first two members, and zero the rest. */
typedef struct {
    int from, to;
    size_t start, end; /* of what is still to be written */
    uint8_t bytes[16 * 1024];
} StreamCopy;

/* What it waits for. */
struct pollfd stream_copy_watch(const StreamCopy *copy);

/* Reads if it holds nothing, and writes what it can. Sets `*fresh` to how many of `bytes` it has
 * just read. False once either side has ended. */
bool stream_copy_advance(StreamCopy *copy, size_t *fresh);
