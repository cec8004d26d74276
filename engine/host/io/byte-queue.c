#include "engine/host/io/byte-queue.h"

#include <glib.h>

void byte_queue_clear(ByteQueue *queue)
{
    g_free(queue->memory);
    *queue = (ByteQueue){0};
}

const uint8_t *byte_queue_front(const ByteQueue *queue)
{
    return queue->memory + queue->start;
}

uint8_t *byte_queue_extend(ByteQueue *queue, size_t size)
{
    size_t needed = queue->size + size;
    if (queue->start + needed > queue->capacity) {
        /* With half as much again to spare, the cost of moving is constant for each byte. */
        if (needed + needed / 2 > queue->capacity) {
            queue->capacity = 2 * needed;
            queue->memory = g_realloc(queue->memory, queue->capacity);
        }
        memmove(queue->memory, queue->memory + queue->start, queue->size);
        queue->start = 0;
    }
    uint8_t *added = queue->memory + queue->start + queue->size;
    queue->size = needed;
    return added;
}

void byte_queue_append(ByteQueue *queue, const void *data, size_t size)
{
    if (size > 0)
        memcpy(byte_queue_extend(queue, size), data, size);
}

void byte_queue_drop(ByteQueue *queue, size_t size)
{
    g_assert(size <= queue->size);
    queue->size -= size;
    queue->start = queue->size > 0 ? queue->start + size : 0;
}
