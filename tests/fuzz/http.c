/* Both directions of a connection that carries secrets. The first byte is the size of its reads. */
#include "engine/network/secrets/http/request.h"
#include "engine/network/secrets/http/response.h"
#include "tests/fuzz/fuzz.h"

#define HOST "api.example.com"
#define PLACEHOLDER "tine-secret-placeholder"
#define VALUE "the/real+value"

static bool has_value(const ByteQueue *queue)
{
    return queue->size > 0 && memmem(byte_queue_front(queue), queue->size, VALUE, strlen(VALUE));
}

/* The server must find the end of a request where we did. */
static void check_reads_the_same(ByteQueue *sent, size_t content_bytes)
{
    g_auto(Head) request = {0};
    g_auto(ByteQueue) content = {0};
    Body body;
    g_assert_cmpint(head_read(&request, SOUP_MESSAGE_HEADERS_REQUEST, sent), ==, PARSE_DONE);
    g_assert_true(body_take_framing(&body, request.fields, SOUP_ENCODING_NONE));
    g_assert_cmpint(body_read(&body, sent, &content), ==, PARSE_DONE);
    g_assert_true(content.size == content_bytes && sent->size == 0);
}

void fuzz_http_request(Input input)
{
    size_t piece_bytes = input_take_number(&input, 1) + 1;
    g_auto(ByteQueue) guest = {0}, content = {0}, server = {0};
    g_auto(Head) request = {0};
    ParseStatus reading = PARSE_INCOMPLETE;
    while (reading == PARSE_INCOMPLETE && input_feed(&input, piece_bytes, &guest)) {
        head_recognise(&guest);
        reading = head_read(&request, SOUP_MESSAGE_HEADERS_REQUEST, &guest);
    }
    Body body;
    if (reading != PARSE_DONE || !body_take_framing(&body, request.fields, SOUP_ENCODING_NONE))
        return;

    g_autoptr(GArray) secrets = g_array_new(false, false, sizeof(Secret));
    g_array_append_vals(secrets, &(Secret){"KEY", PLACEHOLDER, VALUE, 0}, 1);
    g_autoptr(Mask) mask = mask_new(NULL);
    bool is_for_host = head_addresses(&request, HOST);
    Rewriting outcome = request_rewrite(&request, HOST, secrets, mask);
    g_assert_true(is_for_host || outcome == REWRITING_WITHOUT_SECRET);
    if (outcome == REWRITING_EXCESSIVE)
        return;
    body_put_framing(&body, request.fields);
    head_write(&request, &server);

    do
        reading = body_read(&body, &guest, &content);
    while (reading == PARSE_INCOMPLETE && input_feed(&input, piece_bytes, &guest));
    size_t content_bytes = content.size;
    body_write(&body, &content, &server, true);
    if (reading == PARSE_DONE)
        check_reads_the_same(&server, content_bytes);
}

void fuzz_http_response(Input input)
{
    static const char asked[] = "GET / HTTP/1.1\r\nHost: " HOST "\r\n\r\n";
    size_t piece_bytes = input_take_number(&input, 1) + 1;
    g_auto(ByteQueue) server = {0}, guest = {0};
    g_auto(Head) request = {0};
    byte_queue_append(&guest, asked, strlen(asked));
    head_read(&request, SOUP_MESSAGE_HEADERS_REQUEST, &guest);
    Mask *mask = mask_new(NULL);
    mask_add_encodings(mask, VALUE, PLACEHOLDER);

    Response *response = response_new(&request, mask, true);
    ParseStatus reading = PARSE_INCOMPLETE;
    while (reading == PARSE_INCOMPLETE && input_feed(&input, piece_bytes, &server))
        reading = response_relay(response, &server, &guest, input.size ? MORE_SOON : MORE_NONE);
    /* After an upgrade, the bytes of a frame's header can be part of what reads as a value. */
    g_assert_true(response_has_switched(response) || !has_value(&guest));
    response_free(response);
}
