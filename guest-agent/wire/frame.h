/* Frames, and their form on a byte stream that may be cut anywhere. No I/O is done here. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    FRAME_HEADER_BYTES = 16,
    FRAME_PAYLOAD_MAX = 256 * 1024,
};

typedef enum {
    FRAME_HELLO = 1,   /* from the host: Hello */
    FRAME_WELCOME = 2, /* from the guest: Welcome */
    FRAME_RESET = 3,   /* from the guest: it has no session */
    FRAME_ACK = 4,     /* every frame before `sequence` has arrived */

    /* From here on, frames belong to a stream and are numbered. */
    FRAME_OPEN = 16,    /* from the host: Request */
    FRAME_MESSAGE = 17, /* as the request says */
    FRAME_CREDIT = 18,  /* a little-endian 32-bit count of bytes */
    FRAME_CLOSE = 19,   /* no more messages */
    FRAME_END = 20,     /* from the guest: Status */
    FRAME_CANCEL = 21,  /* from the host */
} FrameType;

typedef struct {
    uint32_t type;
    uint32_t sequence;
    uint32_t stream;
    uint32_t size;
    const uint8_t *payload;
} Frame;

/* The room that frame_encode() may need. */
size_t frame_encoded_max(const Frame *frame);

/* Returns the number of bytes written. */
size_t frame_encode(const Frame *frame, uint8_t *out);

typedef struct FrameDecoder FrameDecoder;

FrameDecoder *frame_decoder_new(void);
void frame_decoder_free(FrameDecoder *decoder);

/* Forgets a partial frame. */
void frame_decoder_reset(FrameDecoder *decoder);

/* Moves `*input` towards `end`, and returns true as soon as a frame is whole. Its payload lasts
 * until the next call. Whatever is not a whole frame is skipped. */
bool frame_decode(FrameDecoder *decoder, const uint8_t **input, const uint8_t *end, Frame *frame);

/* A frame that owns its payload and can wait in a queue. Free one with free(). */
typedef struct OwnedFrame {
    struct OwnedFrame *next;
    Frame frame;
    uint8_t bytes[];
} OwnedFrame;

OwnedFrame *owned_frame_copy(const Frame *frame);

/* A NULL message gives an empty payload. Returns NULL if the message is too large for a frame. */
OwnedFrame *owned_frame_pack(FrameType type, uint32_t stream, const ProtobufCMessage *message);

/* Returns NULL for a malformed payload. Free with protobuf_c_message_free_unpacked(). */
void *frame_unpack(const Frame *frame, const ProtobufCMessageDescriptor *type);

/* What a frame counts for in flow control. An empty one takes memory too. */
size_t frame_cost(const Frame *frame);

/* Empty when zeroed. */
typedef struct {
    OwnedFrame *first;
    OwnedFrame *last;
    size_t cost;
} FrameQueue;

void frame_queue_push(FrameQueue *queue, OwnedFrame *owned);
OwnedFrame *frame_queue_pop(FrameQueue *queue);
void frame_queue_clear(FrameQueue *queue);
