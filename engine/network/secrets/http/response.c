/* A placeholder is not as long as its value. That is no matter in chunks. A short body of a stated
 * length is gathered, and its length stated anew. A long one must flow, and programs rely on its
 * length, so there a replacement takes the size of the value. So it does after an upgrade. */
#include "engine/network/secrets/http/response.h"

#include "engine/network/secrets/http/websocket.h"

enum {
    GATHERED_BYTES_MAX = 256 * 1024,
    PAUSE_MS = 200,
    /* Nothing tells where a message of another protocol ends, so each may have to wait this long.
     */
    TUNNEL_PAUSE_MS = 20,
};

typedef enum {
    STAGE_HEAD,
    STAGE_GATHERING,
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
    mask_apply(response->mask, &text, guest, SEQUEL_NONE, false);
    byte_queue_clear(&text.bytes);
}

static Reading response_refuse(Response *response, const char *fault)
{
    response->fault = fault;
    return READING_MALFORMED;
}

static bool head_is_compressed(const Head *head)
{
    const char *coding = soup_message_headers_get_list(head->fields, "Content-Encoding");
    return coding && *coding && g_ascii_strcasecmp(coding, "identity") != 0;
}

static Reading body_begin(Response *response, ByteQueue *guest)
{
    Body *body = &response->body;
    if (!body_take_framing(body, response->head.fields, SOUP_ENCODING_EOF))
        return response_refuse(response, "the length of its response is ambiguous");
    bool has_length = body->encoding == SOUP_ENCODING_CONTENT_LENGTH;
    if (response->secret_sent && head_is_compressed(&response->head) &&
        !(has_length && body->left == 0))
        return response_refuse(response, "it compressed its response unasked, and the secret "
                                         "could be hidden in that");
    if (has_length && body->left <= GATHERED_BYTES_MAX) {
        response->stage = STAGE_GATHERING;
        return READING_UNFINISHED;
    }
    response->stage = STAGE_STREAMING;
    body_put_framing(body, response->head.fields);
    head_send(response, guest);
    return READING_UNFINISHED;
}

static Reading head_follow(Response *response, ByteQueue *guest)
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
    return goes_on ? READING_UNFINISHED : READING_DONE;
}

static Reading heads_relay(Response *response, ByteQueue *server, ByteQueue *guest)
{
    Reading reading = READING_UNFINISHED;
    while (reading == READING_UNFINISHED && response->stage == STAGE_HEAD) {
        reading = head_read(&response->head, SOUP_MESSAGE_HEADERS_RESPONSE, server);
        if (reading == READING_MALFORMED)
            return response_refuse(response, "its response is not HTTP/1, or has too long a head");
        if (reading == READING_UNFINISHED)
            break;
        reading = head_follow(response, guest);
    }
    return reading;
}

static Reading body_stream(Response *response, ByteQueue *server, ByteQueue *guest, Sequel sequel)
{
    Body *body = &response->body;
    Reading reading = body_read(body, server, &response->content.bytes);
    if (body->encoding == SOUP_ENCODING_EOF && sequel == SEQUEL_NONE)
        reading = READING_DONE;
    if (reading == READING_DONE)
        sequel = SEQUEL_NONE;
    else if (sequel == SEQUEL_NONE || reading == READING_MALFORMED)
        sequel = SEQUEL_LOST;

    ByteQueue masked = {0};
    mask_apply(response->mask, &response->content, &masked, sequel,
               body->encoding == SOUP_ENCODING_CONTENT_LENGTH);
    body_write(body, &masked, guest, reading == READING_DONE);
    byte_queue_clear(&masked);
    return reading;
}

/* The guest gets what there is under the length that was stated, and so sees that it is short. */
static void gathering_break_off(Response *response, ByteQueue *guest)
{
    uint64_t stated = response->content.bytes.size + response->body.left;
    soup_message_headers_set_content_length(response->head.fields, (goffset)stated);
    head_send(response, guest);
    mask_apply(response->mask, &response->content, guest, SEQUEL_LOST, true);
}

static Reading body_gather(Response *response, ByteQueue *server, ByteQueue *guest, Sequel sequel)
{
    if (body_read(&response->body, server, &response->content.bytes) != READING_DONE) {
        if (sequel == SEQUEL_NONE || sequel == SEQUEL_LOST)
            gathering_break_off(response, guest);
        return READING_UNFINISHED;
    }
    ByteQueue masked = {0};
    mask_apply(response->mask, &response->content, &masked, SEQUEL_NONE, false);
    soup_message_headers_set_content_length(response->head.fields, (goffset)masked.size);
    head_send(response, guest);
    bytes_move(&masked, guest, masked.size);
    byte_queue_clear(&masked);
    return READING_DONE;
}

Reading response_relay(Response *response, ByteQueue *server, ByteQueue *guest, Sequel sequel)
{
    Reading reading = heads_relay(response, server, guest);
    if (reading != READING_UNFINISHED)
        return reading;
    if (response->stage == STAGE_GATHERING)
        return body_gather(response, server, guest, sequel);
    if (response->stage == STAGE_STREAMING)
        return body_stream(response, server, guest, sequel);
    if (response->stage == STAGE_WEBSOCKET) {
        frames_relay(&response->frames, response->mask, server, &response->content, guest, sequel);
    } else if (response->stage == STAGE_TUNNEL) {
        bytes_move(server, &response->content.bytes, server->size);
        mask_apply(response->mask, &response->content, guest, sequel, true);
    }
    return READING_UNFINISHED;
}

const char *response_fault(const Response *response)
{
    return response->fault;
}

bool response_has_switched(const Response *response)
{
    return response->stage == STAGE_WEBSOCKET || response->stage == STAGE_TUNNEL;
}

int response_patience_ms(const Response *response)
{
    const Unmasked *content = &response->content;
    if (response->stage == STAGE_GATHERING || content->is_withheld ||
        content->passed == content->bytes.size)
        return -1;
    return response->stage == STAGE_TUNNEL ? TUNNEL_PAUSE_MS : PAUSE_MS;
}
