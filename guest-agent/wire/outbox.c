#include "guest-agent/wire/outbox.h"

#include "guest-agent/wire/memory.h"

enum {
    /* Small frames are gathered up to this size, since each write costs the guest an exit. */
    BATCH_BYTES = 32 * 1024,
    /* An acknowledgement is sent along with other frames. It is sent alone only once this much has
     * arrived. */
    ACK_AFTER_COST = 128 * 1024,
};

struct Outbox {
    bool started;
    OwnedFrame *handshake;

    FrameQueue kept;
    OwnedFrame *unsent; /* in `kept` */
    uint32_t next_sequence;

    uint32_t arrived;
    size_t unacknowledged_cost;

    uint8_t *batch;
    size_t batch_capacity;
    size_t batch_size;
    size_t batch_written;
};

Outbox *outbox_new(void)
{
    return allocated(calloc(1, sizeof(Outbox)));
}

void outbox_clear(Outbox *outbox)
{
    free(outbox->handshake);
    free(outbox->batch);
    frame_queue_clear(&outbox->kept);
    *outbox = (Outbox){0};
}

void outbox_free(Outbox *outbox)
{
    outbox_clear(outbox);
    free(outbox);
}

void outbox_stop(Outbox *outbox)
{
    outbox->started = false;
    outbox->batch_size = 0;
    outbox->batch_written = 0;
}

void outbox_start(Outbox *outbox)
{
    outbox->started = true;
    outbox->unsent = outbox->kept.first;
    /* The last acknowledgement may have been lost with the old connection. */
    outbox->unacknowledged_cost = outbox->arrived ? ACK_AFTER_COST : 0;
}

void outbox_send_handshake(Outbox *outbox, FrameType type, const ProtobufCMessage *message)
{
    free(outbox->handshake);
    outbox->handshake = owned_frame_pack(type, 0, message);
}

void outbox_push(Outbox *outbox, OwnedFrame *owned)
{
    owned->frame.sequence = outbox->next_sequence++;
    frame_queue_push(&outbox->kept, owned);
    if (!outbox->unsent)
        outbox->unsent = owned;
}

void outbox_note_arrival(Outbox *outbox, const Frame *frame)
{
    outbox->arrived = frame->sequence + 1;
    outbox->unacknowledged_cost += frame_cost(frame);
}

bool outbox_acknowledge(Outbox *outbox, uint32_t sequence)
{
    if ((int32_t)(sequence - outbox->next_sequence) > 0)
        return false;
    while (outbox->kept.first && (int32_t)(sequence - outbox->kept.first->frame.sequence) > 0) {
        if (outbox->unsent == outbox->kept.first)
            outbox->unsent = outbox->unsent->next;
        free(frame_queue_pop(&outbox->kept));
    }
    return true;
}

size_t outbox_cost(const Outbox *outbox)
{
    return outbox->kept.cost;
}

static void batch_append(Outbox *outbox, const Frame *frame)
{
    size_t needed = outbox->batch_size + frame_encoded_max(frame);
    if (needed > outbox->batch_capacity) {
        outbox->batch = allocated(realloc(outbox->batch, needed));
        outbox->batch_capacity = needed;
    }
    outbox->batch_size += frame_encode(frame, outbox->batch + outbox->batch_size);
}

static void batch_fill(Outbox *outbox)
{
    outbox->batch_size = 0;
    outbox->batch_written = 0;
    if (outbox->handshake) {
        batch_append(outbox, &outbox->handshake->frame);
        free(outbox->handshake);
        outbox->handshake = NULL;
    }
    if (!outbox->started)
        return;
    if (outbox->unacknowledged_cost >= (outbox->unsent ? 1 : ACK_AFTER_COST)) {
        batch_append(outbox, &(Frame){.type = FRAME_ACK, .sequence = outbox->arrived});
        outbox->unacknowledged_cost = 0;
    }
    for (; outbox->unsent && outbox->batch_size < BATCH_BYTES;
         outbox->unsent = outbox->unsent->next)
        batch_append(outbox, &outbox->unsent->frame);
}

size_t outbox_peek(Outbox *outbox, const uint8_t **bytes)
{
    if (outbox->batch_written == outbox->batch_size)
        batch_fill(outbox);
    if (outbox->batch_size == 0)
        return 0;
    *bytes = outbox->batch + outbox->batch_written;
    return outbox->batch_size - outbox->batch_written;
}

void outbox_advance(Outbox *outbox, size_t size)
{
    outbox->batch_written += size;
}
