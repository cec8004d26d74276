/* gRPC's framing of messages in a stream: a flag for compression, a length of four bytes, and the
 * message. No I/O. */
#pragma once

#include "engine/host/io/byte-queue.h"
#include "grpc-api/transport/message.h"

void framing_put(ByteQueue *queue, const ProtobufCMessage *message);

/* Takes the first message off the queue, or sets `*message` to NULL if it has not all arrived. One
 * of more than `limit` bytes fails as soon as its length is known. */
bool framing_take(ByteQueue *queue, const ProtobufCMessageDescriptor *type, size_t limit,
                  ProtobufCMessage **message, GError **error);
