#include "grpc-api/transport/framing.h"

typedef struct __attribute__((packed)) {
    uint8_t compressed;
    uint32_t size_big_endian;
} Prefix;

void framing_put(ByteQueue *queue, const ProtobufCMessage *message)
{
    size_t size = protobuf_c_message_get_packed_size(message);
    Prefix prefix = {.size_big_endian = GUINT32_TO_BE(size)};
    byte_queue_append(queue, &prefix, sizeof prefix);
    protobuf_c_message_pack(message, byte_queue_extend(queue, size));
}

bool framing_take(ByteQueue *queue, const ProtobufCMessageDescriptor *type, size_t limit,
                  ProtobufCMessage **message, GError **error)
{
    Prefix prefix;
    *message = NULL;
    if (queue->size < sizeof prefix)
        return true;

    memcpy(&prefix, byte_queue_front(queue), sizeof prefix);
    size_t size = GUINT32_FROM_BE(prefix.size_big_endian);
    if (prefix.compressed)
        return fail(error, TINE_ERROR_FAILED,
                    "a message is marked as compressed, in a call without compression");
    if (size > limit)
        return fail(error, TINE_ERROR_EXHAUSTED, "a message of %zu bytes is over the limit of %zu",
                    size, limit);
    if (queue->size - sizeof prefix < size)
        return true;

    *message = message_unpack(type, byte_queue_front(queue) + sizeof prefix, size, error);
    byte_queue_drop(queue, sizeof prefix + size);
    return *message != NULL;
}
