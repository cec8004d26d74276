/* A frame that owns its payload and can wait in a queue. Free one with free(). */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "guest-agent/wire/frame.h"

typedef struct Parcel {
    struct Parcel *next;
    Frame frame;
    uint8_t bytes[];
} Parcel;

Parcel *parcel_copy(const Frame *frame);

/* A NULL message gives an empty payload. Returns NULL if the message is too large for a frame. */
Parcel *parcel_pack(FrameType type, uint32_t stream, const ProtobufCMessage *message);

/* Returns NULL for a malformed payload. Free with protobuf_c_message_free_unpacked(). */
void *frame_unpack(const Frame *frame, const ProtobufCMessageDescriptor *type);

/* What a frame counts for in flow control. An empty one takes memory too. */
size_t frame_cost(const Frame *frame);

/* Empty when zeroed. */
typedef struct {
    Parcel *first;
    Parcel *last;
    size_t cost;
} ParcelQueue;

void parcel_queue_push(ParcelQueue *queue, Parcel *parcel);
Parcel *parcel_queue_pop(ParcelQueue *queue);
void parcel_queue_clear(ParcelQueue *queue);
