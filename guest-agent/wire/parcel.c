#include "guest-agent/wire/parcel.h"

#include <string.h>

#include "guest-agent/wire/memory.h"

enum {
    FRAME_OVERHEAD = 64,
};

static Parcel *parcel_new(const Frame *frame)
{
    Parcel *parcel = allocated(malloc(sizeof *parcel + frame->size));
    parcel->next = NULL;
    parcel->frame = *frame;
    parcel->frame.payload = parcel->bytes;
    return parcel;
}

Parcel *parcel_copy(const Frame *frame)
{
    Parcel *parcel = parcel_new(frame);
    if (frame->size > 0)
        memcpy(parcel->bytes, frame->payload, frame->size);
    return parcel;
}

Parcel *parcel_pack(FrameType type, uint32_t stream, const ProtobufCMessage *message)
{
    size_t size = message ? protobuf_c_message_get_packed_size(message) : 0;
    if (size > FRAME_PAYLOAD_MAX)
        return NULL;
    Parcel *parcel = parcel_new(&(Frame){.type = type, .stream = stream, .size = size});
    if (message)
        protobuf_c_message_pack(message, parcel->bytes);
    return parcel;
}

void *frame_unpack(const Frame *frame, const ProtobufCMessageDescriptor *type)
{
    return protobuf_c_message_unpack(type, NULL, frame->size, frame->payload);
}

size_t frame_cost(const Frame *frame)
{
    return FRAME_OVERHEAD + (size_t)frame->size;
}

void parcel_queue_push(ParcelQueue *queue, Parcel *parcel)
{
    parcel->next = NULL;
    if (queue->first)
        queue->last->next = parcel;
    else
        queue->first = parcel;
    queue->last = parcel;
    queue->cost += frame_cost(&parcel->frame);
}

Parcel *parcel_queue_pop(ParcelQueue *queue)
{
    Parcel *parcel = queue->first;
    if (parcel) {
        queue->first = parcel->next;
        queue->cost -= frame_cost(&parcel->frame);
    }
    return parcel;
}

void parcel_queue_clear(ParcelQueue *queue)
{
    while (queue->first)
        free(parcel_queue_pop(queue));
}
