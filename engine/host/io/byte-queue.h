/* A FIFO of bytes, in one piece of memory. A zeroed queue is empty. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint8_t *memory;
    size_t capacity;
    size_t start;
    size_t size;
} ByteQueue;

/* Empties the queue and frees its memory. */
void byte_queue_clear(ByteQueue *queue);

/* The oldest byte, which the others follow. Valid until the queue grows or is cleared. */
const uint8_t *byte_queue_front(const ByteQueue *queue);

/* Adds `size` bytes, for the caller to fill. */
uint8_t *byte_queue_extend(ByteQueue *queue, size_t size);
void byte_queue_append(ByteQueue *queue, const void *data, size_t size);

/* Drops the oldest `size` bytes. */
void byte_queue_drop(ByteQueue *queue, size_t size);
