#include "engine/network/gateway/nic.h"

#include <sys/socket.h>

#include "cow-store/base/scope.h"
#include "engine/host/io/byte-queue.h"
#include "engine/network/formats/bytes.h"
#include "engine/network/formats/packet.h"
#include "engine/network/gateway/watch.h"

enum {
    LENGTH_BYTES = 4,
    READ_BYTES = 64 * 1024,
    CONGESTED_BYTES = 256 * 1024,
    QUEUE_LIMIT_BYTES = 4 * 1024 * 1024,
};

struct NicSocket {
    int fd;
    Watch *watch;
    const NicHandlers *handlers;
    void *data;
    ByteQueue input;
    size_t unwanted_bytes; /* the rest of a frame that is too large */
    ByteQueue output;
};

bool nic_is_congested(const NicSocket *nic)
{
    return nic->output.size >= CONGESTED_BYTES;
}

static void nic_watch(NicSocket *nic)
{
    watch_set_fd(nic->watch, nic->fd,
                 (nic_is_congested(nic) ? 0 : G_IO_IN) | (nic->output.size > 0 ? G_IO_OUT : 0));
}

/* Returns how many bytes it has used: 0 if it needs more. */
static size_t nic_take(NicSocket *nic, const uint8_t *bytes, size_t size)
{
    if (nic->unwanted_bytes > 0) {
        size_t skipped = MIN(size, nic->unwanted_bytes);
        nic->unwanted_bytes -= skipped;
        return skipped;
    }
    if (size < LENGTH_BYTES)
        return 0;
    size_t length = get_be32(bytes);
    if (length > PACKET_FRAME_LIMIT) {
        nic->unwanted_bytes = length;
        return LENGTH_BYTES;
    }
    if (size < LENGTH_BYTES + length)
        return 0;
    nic->handlers->received(bytes + LENGTH_BYTES, length, nic->data);
    return LENGTH_BYTES + length;
}

/* An idle socket holds no memory. */
static void queue_consume(ByteQueue *queue, size_t size)
{
    byte_queue_drop(queue, size);
    if (queue->size == 0)
        byte_queue_clear(queue);
}

static bool nic_read(NicSocket *nic)
{
    uint8_t bytes[READ_BYTES];
    ssize_t size = recv(nic->fd, bytes, sizeof bytes, MSG_DONTWAIT);
    if (size <= 0)
        return size < 0 && errno == EAGAIN;

    ByteQueue *input = &nic->input;
    byte_queue_append(input, bytes, size);
    for (size_t used = 1; used > 0 && input->size > 0; queue_consume(input, used))
        used = nic_take(nic, byte_queue_front(input), input->size);
    return true;
}

static bool nic_write(NicSocket *nic)
{
    ByteQueue *output = &nic->output;
    if (output->size == 0)
        return true;
    bool was_congested = nic_is_congested(nic);
    ssize_t sent =
        send(nic->fd, byte_queue_front(output), output->size, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0)
        return errno == EAGAIN;
    queue_consume(output, sent);
    if (was_congested && !nic_is_congested(nic))
        nic->handlers->drained(nic->data);
    return true;
}

static void nic_close(NicSocket *nic)
{
    watch_set_fd(nic->watch, -1, 0);
    fd_clear(&nic->fd);
    byte_queue_clear(&nic->input);
    byte_queue_clear(&nic->output);
}

static void on_ready(GIOCondition ready, void *data)
{
    NicSocket *nic = data;
    if ((ready == G_IO_OUT || nic_read(nic)) && nic_write(nic))
        nic_watch(nic);
    else
        nic_close(nic);
}

NicSocket *nic_new(GMainContext *context, int fd, const NicHandlers *handlers, void *data)
{
    NicSocket *nic = g_new0(NicSocket, 1);
    nic->fd = fd;
    nic->watch = watch_new(context, on_ready, nic);
    nic->handlers = handlers;
    nic->data = data;
    nic_watch(nic);
    return nic;
}

void nic_free(NicSocket *nic)
{
    nic_close(nic);
    watch_free(nic->watch);
    g_free(nic);
}

void nic_send(NicSocket *nic, const uint8_t *frame, size_t size)
{
    if (nic->fd < 0 || nic->output.size >= QUEUE_LIMIT_BYTES)
        return;
    put_be32(byte_queue_extend(&nic->output, LENGTH_BYTES), size);
    byte_queue_append(&nic->output, frame, size);
    nic_watch(nic);
}
