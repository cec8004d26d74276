#include "engine/network/gateway/wire.h"

#include <sys/socket.h>

#include "engine/host/io/byte-queue.h"
#include "cow-store/base/scope.h"
#include "engine/network/formats/bytes.h"
#include "engine/network/formats/packet.h"
#include "engine/network/gateway/watch.h"

enum {
    LENGTH_BYTES = 4,
    READ_BYTES = 64 * 1024,
    CONGESTED_BYTES = 256 * 1024,
    QUEUE_LIMIT_BYTES = 4 * 1024 * 1024,
};

struct Wire {
    int fd;
    Watch *watch;
    const WireHandlers *handlers;
    void *data;
    ByteQueue input;
    size_t unwanted_bytes; /* the rest of a frame that is too large */
    ByteQueue output;
};

bool wire_is_congested(const Wire *wire)
{
    return wire->output.size >= CONGESTED_BYTES;
}

static void wire_watch(Wire *wire)
{
    watch_set_fd(wire->watch, wire->fd,
                 (wire_is_congested(wire) ? 0 : G_IO_IN) | (wire->output.size > 0 ? G_IO_OUT : 0));
}

/* Returns how many bytes it has used: 0 if it needs more. */
static size_t wire_take(Wire *wire, const uint8_t *bytes, size_t size)
{
    if (wire->unwanted_bytes > 0) {
        size_t skipped = MIN(size, wire->unwanted_bytes);
        wire->unwanted_bytes -= skipped;
        return skipped;
    }
    if (size < LENGTH_BYTES)
        return 0;
    size_t length = get_be32(bytes);
    if (length > PACKET_FRAME_LIMIT) {
        wire->unwanted_bytes = length;
        return LENGTH_BYTES;
    }
    if (size < LENGTH_BYTES + length)
        return 0;
    wire->handlers->received(bytes + LENGTH_BYTES, length, wire->data);
    return LENGTH_BYTES + length;
}

/* An idle wire holds no memory. */
static void queue_consume(ByteQueue *queue, size_t size)
{
    byte_queue_drop(queue, size);
    if (queue->size == 0)
        byte_queue_clear(queue);
}

static bool wire_read(Wire *wire)
{
    uint8_t bytes[READ_BYTES];
    ssize_t size = recv(wire->fd, bytes, sizeof bytes, MSG_DONTWAIT);
    if (size <= 0)
        return size < 0 && errno == EAGAIN;

    ByteQueue *input = &wire->input;
    byte_queue_append(input, bytes, size);
    for (size_t used = 1; used > 0 && input->size > 0; queue_consume(input, used))
        used = wire_take(wire, byte_queue_front(input), input->size);
    return true;
}

static bool wire_write(Wire *wire)
{
    ByteQueue *output = &wire->output;
    if (output->size == 0)
        return true;
    bool was_congested = wire_is_congested(wire);
    ssize_t sent =
        send(wire->fd, byte_queue_front(output), output->size, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0)
        return errno == EAGAIN;
    queue_consume(output, sent);
    if (was_congested && !wire_is_congested(wire))
        wire->handlers->drained(wire->data);
    return true;
}

static void wire_close(Wire *wire)
{
    watch_set_fd(wire->watch, -1, 0);
    fd_clear(&wire->fd);
    byte_queue_clear(&wire->input);
    byte_queue_clear(&wire->output);
}

static void on_ready(GIOCondition ready, void *data)
{
    Wire *wire = data;
    if ((ready == G_IO_OUT || wire_read(wire)) && wire_write(wire))
        wire_watch(wire);
    else
        wire_close(wire);
}

Wire *wire_new(GMainContext *context, int fd, const WireHandlers *handlers, void *data)
{
    Wire *wire = g_new0(Wire, 1);
    wire->fd = fd;
    wire->watch = watch_new(context, on_ready, wire);
    wire->handlers = handlers;
    wire->data = data;
    wire_watch(wire);
    return wire;
}

void wire_free(Wire *wire)
{
    wire_close(wire);
    watch_free(wire->watch);
    g_free(wire);
}

void wire_send(Wire *wire, const uint8_t *frame, size_t size)
{
    if (wire->fd < 0 || wire->output.size >= QUEUE_LIMIT_BYTES)
        return;
    put_be32(byte_queue_extend(&wire->output, LENGTH_BYTES), size);
    byte_queue_append(&wire->output, frame, size);
    wire_watch(wire);
}
