/* A message in one frame keeps its header. One in several is masked as a whole, and divided afresh
 * wherever bytes are let through, as RFC 6455, 5.4 permits. Control frames may overtake it. */
#include "engine/network/secrets/http/websocket.h"

#include "engine/network/secrets/http/body.h"

enum {
    FINAL_BIT = 0x80,
    CONTROL_BIT = 0x08,
    OPCODE_BITS = 0x0f,
    OPCODE_CONTINUATION = 0,
    SIZE_BITS = 0x7f,
    /* In place of a size, these say how many bytes it has. */
    SIZE_IN_TWO = 126,
    SIZE_IN_EIGHT = 127,
};

static size_t size_width(uint8_t short_size)
{
    return short_size == SIZE_IN_EIGHT ? 8 : short_size == SIZE_IN_TWO ? 2 : 0;
}

/* Returns the size of the header, or 0 until it is whole. */
static size_t header_read(const ByteQueue *server, uint64_t *payload_size)
{
    const uint8_t *header = byte_queue_front(server);
    if (server->size < 2)
        return 0;
    size_t width = size_width(header[1] & SIZE_BITS);
    if (server->size < 2 + width)
        return 0;
    *payload_size = width > 0 ? 0 : header[1] & SIZE_BITS;
    for (size_t i = 0; i < width; i++)
        *payload_size = *payload_size << 8 | header[2 + i];
    return 2 + width;
}

static void fragment_write(uint8_t first_byte, ByteQueue *payload, ByteQueue *guest)
{
    uint64_t size = payload->size;
    uint8_t short_size = size > UINT16_MAX ? SIZE_IN_EIGHT : MIN(size, SIZE_IN_TWO);
    size_t width = size_width(short_size);
    uint8_t *header = byte_queue_extend(guest, 2 + width);
    header[0] = first_byte;
    header[1] = short_size;
    for (size_t i = 0; i < width; i++)
        header[2 + i] = size >> 8 * (width - 1 - i);
    bytes_move(payload, guest, size);
}

static void content_relay(Frames *frames, const Mask *mask, Unmasked *content, ByteQueue *guest,
                          MoreInput more)
{
    bool is_last = frames->ends_message && frames->left == 0;
    ByteQueue masked = {0};
    mask_apply(mask, content, frames->is_fragment ? &masked : guest,
               is_last ? MORE_IN_NEXT_MESSAGE : more, true);
    if (frames->is_fragment && (masked.size > 0 || is_last)) {
        fragment_write(frames->opcode | (is_last ? FINAL_BIT : 0), &masked, guest);
        frames->opcode = OPCODE_CONTINUATION;
    }
    frames->is_fragment &= !is_last;
    byte_queue_clear(&masked);
}

static void control_relay(const Mask *mask, ByteQueue *server, ByteQueue *guest, size_t header_size,
                          size_t payload_size)
{
    Unmasked payload = {0};
    bytes_move(server, guest, header_size);
    bytes_move(server, &payload.bytes, payload_size);
    mask_apply(mask, &payload, guest, MORE_NONE, true);
    byte_queue_clear(&payload.bytes);
}

/* Takes the header of a data frame, or a whole control frame. False if that has not come yet. */
static bool frame_begin(Frames *frames, const Mask *mask, ByteQueue *server, ByteQueue *guest)
{
    uint64_t size = 0;
    size_t header_size = header_read(server, &size);
    if (header_size == 0)
        return false;
    uint8_t first_byte = *byte_queue_front(server);
    if (first_byte & CONTROL_BIT && size < SIZE_IN_TWO) {
        if (server->size < header_size + size)
            return false;
        control_relay(mask, server, guest, header_size, size);
        return true;
    }

    bool continues = (first_byte & OPCODE_BITS) == OPCODE_CONTINUATION;
    frames->left = size;
    frames->ends_message = first_byte & FINAL_BIT;
    frames->is_fragment = continues || !frames->ends_message;
    if (!continues)
        frames->opcode = first_byte & ~FINAL_BIT;
    if (frames->is_fragment)
        byte_queue_drop(server, header_size);
    else
        bytes_move(server, guest, header_size);
    return true;
}

void frames_relay(Frames *frames, const Mask *mask, ByteQueue *server, Unmasked *content,
                  ByteQueue *guest, MoreInput more)
{
    while (server->size > 0 && (frames->left > 0 || frame_begin(frames, mask, server, guest))) {
        frames->left -= bytes_move(server, &content->bytes, frames->left);
        content_relay(frames, mask, content, guest, MORE_SOON);
    }
    if (more != MORE_SOON)
        content_relay(frames, mask, content, guest, more == MORE_NONE ? MORE_LOST : more);
}
