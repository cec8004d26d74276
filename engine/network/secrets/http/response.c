/* A placeholder and its value differ in length, so masking changes the length of a body. A chunked
 * body is simply chunked again. A short body with a Content-Length is buffered, and gets a new one.
 * A long one must be streamed under its original length, so there each replacement is cut or padded
 * to the size of the value. The same holds after a protocol upgrade. */
#include "engine/network/secrets/http/response.h"

#include "engine/network/secrets/http/websocket.h"

enum {
    BUFFERED_BYTES_MAX = 256 * 1024,
    PAUSE_MS = 200,
    /* Nothing tells where a message of another protocol ends, so each may have to wait this long.
     */
    TUNNEL_PAUSE_MS = 20,
};

typedef enum {
    STAGE_HEAD,
    STAGE_BUFFERING,
    STAGE_STREAMING,
    STAGE_WEBSOCKET,
    STAGE_TUNNEL,
} Stage;

struct Response {
    Mask *mask;
    bool secret_sent;
    bool answers_head;
    bool answers_connect;

    Stage stage;
    Head head;
    Body body;
    Frames frames;
    Unmasked content;
    const char *fault;
};

Response *response_new(const Head *request, Mask *mask, bool secret_sent)
{
    Response *response = g_new0(Response, 1);
    response->mask = mask;
    response->secret_sent = secret_sent;
    response->answers_head = g_str_equal(request->method, "HEAD");
    response->answers_connect = g_str_equal(request->method, "CONNECT");
    return response;
}

void response_free(Response *response)
{
    mask_free(response->mask);
    head_clear(&response->head);
    byte_queue_clear(&response->content.bytes);
    g_free(response);
}

static void head_send(Response *response, ByteQueue *guest)
{
    Unmasked text = {0};
    head_write(&response->head, &text.bytes);
    mask_apply(response->mask, &text, guest, MORE_NONE, false);
    byte_queue_clear(&text.bytes);
}

static ParseStatus response_refuse(Response *response, const char *fault)
{
    response->fault = fault;
    return PARSE_MALFORMED;
}

static bool head_is_compressed(const Head *head)
{
    const char *coding = soup_message_headers_get_list(head->fields, "Content-Encoding");
    return coding && *coding && g_ascii_strcasecmp(coding, "identity") != 0;
}

static ParseStatus body_begin(Response *response, ByteQueue *guest)
{
    Body *body = &response->body;
    if (!body_take_framing(body, response->head.fields, SOUP_ENCODING_EOF))
        return response_refuse(response, "the length of its response is ambiguous");
    bool has_length = body->encoding == SOUP_ENCODING_CONTENT_LENGTH;
    if (response->secret_sent && head_is_compressed(&response->head) &&
        !(has_length && body->left == 0))
        return response_refuse(response, "it compressed its response unasked, and the secret "
                                         "could be hidden in that");
    if (has_length && body->left <= BUFFERED_BYTES_MAX) {
        response->stage = STAGE_BUFFERING;
        return PARSE_INCOMPLETE;
    }
    response->stage = STAGE_STREAMING;
    body_put_framing(body, response->head.fields);
    head_send(response, guest);
    return PARSE_INCOMPLETE;
}

static ParseStatus head_follow(Response *response, ByteQueue *guest)
{
    unsigned status = response->head.status;
    if (status == SOUP_STATUS_SWITCHING_PROTOCOLS ||
        (response->answers_connect && SOUP_STATUS_IS_SUCCESSFUL(status))) {
        bool is_websocket =
            soup_message_headers_header_contains(response->head.fields, "Upgrade", "websocket");
        response->stage = is_websocket ? STAGE_WEBSOCKET : STAGE_TUNNEL;
    } else if (!SOUP_STATUS_IS_INFORMATIONAL(status) && !response->answers_head &&
               status != SOUP_STATUS_NO_CONTENT && status != SOUP_STATUS_NOT_MODIFIED) {
        return body_begin(response, guest);
    }
    head_send(response, guest);
    bool goes_on = SOUP_STATUS_IS_INFORMATIONAL(status) || response_has_switched(response);
    return goes_on ? PARSE_INCOMPLETE : PARSE_DONE;
}

static ParseStatus heads_relay(Response *response, ByteQueue *server, ByteQueue *guest)
{
    ParseStatus parsed = PARSE_INCOMPLETE;
    while (parsed == PARSE_INCOMPLETE && response->stage == STAGE_HEAD) {
        parsed = head_read(&response->head, SOUP_MESSAGE_HEADERS_RESPONSE, server);
        if (parsed == PARSE_MALFORMED)
            return response_refuse(response, "its response is not HTTP/1, or has too long a head");
        if (parsed == PARSE_INCOMPLETE)
            break;
        parsed = head_follow(response, guest);
    }
    return parsed;
}

static ParseStatus body_stream(Response *response, ByteQueue *server, ByteQueue *guest,
                               MoreInput more)
{
    Body *body = &response->body;
    ParseStatus parsed = body_read(body, server, &response->content.bytes);
    if (body->encoding == SOUP_ENCODING_EOF && more == MORE_NONE)
        parsed = PARSE_DONE;
    if (parsed == PARSE_DONE)
        more = MORE_NONE;
    else if (more == MORE_NONE || parsed == PARSE_MALFORMED)
        more = MORE_LOST;

    ByteQueue masked = {0};
    mask_apply(response->mask, &response->content, &masked, more,
               body->encoding == SOUP_ENCODING_CONTENT_LENGTH);
    body_write(body, &masked, guest, parsed == PARSE_DONE);
    byte_queue_clear(&masked);
    return parsed;
}

/* The guest gets what there is under the length that was stated, and so sees that it is short. */
static void buffer_flush_truncated(Response *response, ByteQueue *guest)
{
    uint64_t stated = response->content.bytes.size + response->body.left;
    soup_message_headers_set_content_length(response->head.fields, (goffset)stated);
    head_send(response, guest);
    mask_apply(response->mask, &response->content, guest, MORE_LOST, true);
}

static ParseStatus body_buffer(Response *response, ByteQueue *server, ByteQueue *guest,
                               MoreInput more)
{
    if (body_read(&response->body, server, &response->content.bytes) != PARSE_DONE) {
        if (more == MORE_NONE || more == MORE_LOST)
            buffer_flush_truncated(response, guest);
        return PARSE_INCOMPLETE;
    }
    ByteQueue masked = {0};
    mask_apply(response->mask, &response->content, &masked, MORE_NONE, false);
    soup_message_headers_set_content_length(response->head.fields, (goffset)masked.size);
    head_send(response, guest);
    bytes_move(&masked, guest, masked.size);
    byte_queue_clear(&masked);
    return PARSE_DONE;
}

ParseStatus response_relay(Response *response, ByteQueue *server, ByteQueue *guest, MoreInput more)
{
    ParseStatus parsed = heads_relay(response, server, guest);
    if (parsed != PARSE_INCOMPLETE)
        return parsed;
    if (response->stage == STAGE_BUFFERING)
        return body_buffer(response, server, guest, more);
    if (response->stage == STAGE_STREAMING)
        return body_stream(response, server, guest, more);
    if (response->stage == STAGE_WEBSOCKET) {
        frames_relay(&response->frames, response->mask, server, &response->content, guest, more);
    } else if (response->stage == STAGE_TUNNEL) {
        bytes_move(server, &response->content.bytes, server->size);
        mask_apply(response->mask, &response->content, guest, more, true);
    }
    return PARSE_INCOMPLETE;
}

const char *response_fault(const Response *response)
{
    return response->fault;
}

bool response_has_switched(const Response *response)
{
    return response->stage == STAGE_WEBSOCKET || response->stage == STAGE_TUNNEL;
}

int response_pause_timeout_ms(const Response *response)
{
    const Unmasked *content = &response->content;
    if (response->stage == STAGE_BUFFERING || content->is_withheld ||
        content->passed == content->bytes.size)
        return -1;
    return response->stage == STAGE_TUNNEL ? TUNNEL_PAUSE_MS : PAUSE_MS;
}
