/* A frame is MARK START, a header and a payload. Within it, each MARK becomes MARK LITERAL, so
 * MARK START always begins a frame and abandons any that was cut short. MARK never occurs in UTF-8,
 * and both directions move whole runs between marks, because the guest may be emulated. */
#include "guest-agent/wire/frame.h"

#include <endian.h>
#include <string.h>

#include "guest-agent/wire/memory.h"

enum {
    MARK = 0xc1,
    START = 'S',
    LITERAL = 'L',
    /* What flow control charges for a frame besides its payload. */
    FRAME_OVERHEAD = 64,
};

typedef struct {
    uint32_t size;
    uint32_t type;
    uint32_t sequence;
    uint32_t stream;
} Header;

_Static_assert(sizeof(Header) == FRAME_HEADER_BYTES, "the header has no padding");

struct FrameDecoder {
    bool in_frame;
    bool after_mark;
    size_t filled;
    Header header;
    uint8_t payload[FRAME_PAYLOAD_MAX];
};

static uint8_t *escape(uint8_t *out, const uint8_t *data, size_t size)
{
    while (size > 0) {
        const uint8_t *mark = memchr(data, MARK, size);
        size_t run = mark ? (size_t)(mark - data) + 1 : size;
        out = mempcpy(out, data, run);
        if (mark)
            *out++ = LITERAL;
        data += run;
        size -= run;
    }
    return out;
}

size_t frame_encoded_max(const Frame *frame)
{
    return 2 + 2 * (sizeof(Header) + frame->size);
}

size_t frame_encode(const Frame *frame, uint8_t *out)
{
    const Header header = {
        .size = htole32(frame->size),
        .type = htole32(frame->type),
        .sequence = htole32(frame->sequence),
        .stream = htole32(frame->stream),
    };
    out[0] = MARK;
    out[1] = START;
    uint8_t *end = escape(out + 2, (const uint8_t *)&header, sizeof header);
    return escape(end, frame->payload, frame->size) - out;
}

FrameDecoder *frame_decoder_new(void)
{
    return allocated(calloc(1, sizeof(FrameDecoder)));
}

void frame_decoder_free(FrameDecoder *decoder)
{
    free(decoder);
}

void frame_decoder_reset(FrameDecoder *decoder)
{
    decoder->in_frame = false;
    decoder->after_mark = false;
}

/* Where the next bytes go, and how many the header or the payload still lacks. */
static uint8_t *decoder_gap(FrameDecoder *decoder, size_t *size)
{
    if (decoder->filled < sizeof(Header)) {
        *size = sizeof(Header) - decoder->filled;
        return (uint8_t *)&decoder->header + decoder->filled;
    }
    size_t offset = decoder->filled - sizeof(Header);
    *size = le32toh(decoder->header.size) - offset;
    return decoder->payload + offset;
}

static void decode_escape(FrameDecoder *decoder, uint8_t code)
{
    decoder->after_mark = code == MARK;
    if (code == START) {
        decoder->in_frame = true;
        decoder->filled = 0;
    } else if (code == LITERAL && decoder->in_frame) {
        size_t size;
        *decoder_gap(decoder, &size) = MARK;
        decoder->filled++;
    } else {
        decoder->in_frame = false;
    }
}

/* Consumes up to the next mark, or until the gap is filled. Returns the number of bytes. */
static size_t decode_run(FrameDecoder *decoder, const uint8_t *input, size_t size)
{
    size_t gap_size = size;
    uint8_t *gap = decoder->in_frame ? decoder_gap(decoder, &gap_size) : NULL;
    if (size > gap_size)
        size = gap_size;

    const uint8_t *mark = memchr(input, MARK, size);
    size_t run = mark ? (size_t)(mark - input) : size;
    if (gap) {
        memcpy(gap, input, run);
        decoder->filled += run;
    }
    decoder->after_mark = mark != NULL;
    return run + decoder->after_mark;
}

bool frame_decode(FrameDecoder *decoder, const uint8_t **input, const uint8_t *end, Frame *frame)
{
    while (*input < end) {
        if (decoder->after_mark)
            decode_escape(decoder, *(*input)++);
        else
            *input += decode_run(decoder, *input, end - *input);
        if (!decoder->in_frame || decoder->filled < sizeof(Header))
            continue;

        uint32_t size = le32toh(decoder->header.size);
        if (size > FRAME_PAYLOAD_MAX) {
            decoder->in_frame = false;
        } else if (decoder->filled == sizeof(Header) + size) {
            decoder->in_frame = false;
            *frame = (Frame){
                .type = le32toh(decoder->header.type),
                .sequence = le32toh(decoder->header.sequence),
                .stream = le32toh(decoder->header.stream),
                .size = size,
                .payload = decoder->payload,
            };
            return true;
        }
    }
    return false;
}

/* Frames that own their payload */

static OwnedFrame *owned_frame_new(const Frame *frame)
{
    OwnedFrame *owned = allocated(malloc(sizeof *owned + frame->size));
    owned->next = NULL;
    owned->frame = *frame;
    owned->frame.payload = owned->bytes;
    return owned;
}

OwnedFrame *owned_frame_copy(const Frame *frame)
{
    OwnedFrame *owned = owned_frame_new(frame);
    if (frame->size > 0)
        memcpy(owned->bytes, frame->payload, frame->size);
    return owned;
}

OwnedFrame *owned_frame_pack(FrameType type, uint32_t stream, const ProtobufCMessage *message)
{
    size_t size = message ? protobuf_c_message_get_packed_size(message) : 0;
    if (size > FRAME_PAYLOAD_MAX)
        return NULL;
    OwnedFrame *owned = owned_frame_new(&(Frame){.type = type, .stream = stream, .size = size});
    if (message)
        protobuf_c_message_pack(message, owned->bytes);
    return owned;
}

void *frame_unpack(const Frame *frame, const ProtobufCMessageDescriptor *type)
{
    return protobuf_c_message_unpack(type, NULL, frame->size, frame->payload);
}

size_t frame_cost(const Frame *frame)
{
    return FRAME_OVERHEAD + (size_t)frame->size;
}

void frame_queue_push(FrameQueue *queue, OwnedFrame *owned)
{
    owned->next = NULL;
    if (queue->first)
        queue->last->next = owned;
    else
        queue->first = owned;
    queue->last = owned;
    queue->cost += frame_cost(&owned->frame);
}

OwnedFrame *frame_queue_pop(FrameQueue *queue)
{
    OwnedFrame *owned = queue->first;
    if (owned) {
        queue->first = owned->next;
        queue->cost -= frame_cost(&owned->frame);
    }
    return owned;
}

void frame_queue_clear(FrameQueue *queue)
{
    while (queue->first)
        free(frame_queue_pop(queue));
}
