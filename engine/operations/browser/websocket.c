#include "engine/operations/browser/websocket.h"

#include <wslay/wslay.h>

struct Websocket {
    wslay_frame_context_ptr frames;
    ByteQueue *input;
    ByteQueue *output;
    size_t message_bytes_max;
    GByteArray *message; /* so far */
    uint64_t frame_bytes_read;
};

static ssize_t on_send(const uint8_t *bytes, size_t size, int flags, void *data)
{
    Websocket *websocket = data;
    byte_queue_append(websocket->output, bytes, size);
    return (ssize_t)size;
}

static ssize_t on_receive(uint8_t *buffer, size_t capacity, int flags, void *data)
{
    Websocket *websocket = data;
    size_t size = MIN(capacity, websocket->input->size);
    if (size == 0)
        return -1;
    memcpy(buffer, byte_queue_front(websocket->input), size);
    byte_queue_drop(websocket->input, size);
    return (ssize_t)size;
}

static int on_mask(uint8_t *mask, size_t size, void *data)
{
    for (size_t i = 0; i < size; i++)
        mask[i] = (uint8_t)g_random_int();
    return 0;
}

Websocket *websocket_new(ByteQueue *input, ByteQueue *output, size_t message_bytes_max)
{
    static const struct wslay_frame_callbacks callbacks = {on_send, on_receive, on_mask};
    Websocket *websocket = g_new(Websocket, 1);
    *websocket = (Websocket){
        .input = input,
        .output = output,
        .message_bytes_max = message_bytes_max,
        .message = g_byte_array_new(),
    };
    if (wslay_frame_context_init(&websocket->frames, &callbacks, websocket) != 0)
        g_error("out of memory");
    return websocket;
}

void websocket_free(Websocket *websocket)
{
    wslay_frame_context_free(websocket->frames);
    g_byte_array_unref(websocket->message);
    g_free(websocket);
}

void websocket_write(Websocket *websocket, const char *text)
{
    struct wslay_frame_iocb frame = {
        .fin = true,
        .opcode = WSLAY_TEXT_FRAME,
        .payload_length = strlen(text),
        .mask = true,
        .data = (const uint8_t *)text,
        .data_length = strlen(text),
    };
    wslay_frame_send(websocket->frames, &frame);
}

/* A frame comes in pieces. Sets `message` at the last piece of a last frame. */
static bool piece_take(Websocket *websocket, const struct wslay_frame_iocb *piece,
                       GByteArray **message, GError **error)
{
    if (piece->opcode == WSLAY_CONNECTION_CLOSE)
        return fail(error, TINE_ERROR_UNAVAILABLE, "the page was closed");
    if (wslay_is_ctrl_frame(piece->opcode))
        return true;
    uint64_t bytes_to_come = piece->payload_length - websocket->frame_bytes_read;
    if (bytes_to_come > websocket->message_bytes_max - websocket->message->len)
        return fail(error, TINE_ERROR_EXHAUSTED, "the browser's answer is longer than %zu MiB",
                    websocket->message_bytes_max >> 20);

    g_byte_array_append(websocket->message, piece->data, piece->data_length);
    bool is_last = piece->data_length == bytes_to_come;
    websocket->frame_bytes_read = is_last ? 0 : websocket->frame_bytes_read + piece->data_length;
    if (is_last && piece->fin) {
        *message = websocket->message;
        websocket->message = g_byte_array_new();
    }
    return true;
}

bool websocket_read(Websocket *websocket, GByteArray **message, GError **error)
{
    *message = NULL;
    while (!*message) {
        struct wslay_frame_iocb piece = {0};
        ssize_t result = wslay_frame_recv(websocket->frames, &piece);
        if (result == WSLAY_ERR_WANT_READ && websocket->input->size == 0)
            return true;
        if (result < 0 && result != WSLAY_ERR_WANT_READ)
            return fail(error, TINE_ERROR_FAILED, "the browser broke the WebSocket protocol");
        if (result >= 0 && !piece_take(websocket, &piece, message, error))
            return false;
    }
    return true;
}
