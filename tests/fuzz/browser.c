/* What a guest's debugging port answers, and what the view's page sends. */
#include "engine/operations/browser/response.h"
#include "engine/operations/browser/tabs.h"
#include "engine/operations/browser/websocket.h"
#include "grpc-api/clients/web/request.h"
#include "grpc-api/transport/message.h"
#include "tests/fuzz/fuzz.h"

enum {
    MESSAGE_BYTES_MAX = 512
};

void fuzz_browser_json(Input input)
{
    message_free((void *)view_request_parse((const char *)input.bytes, input.size, NULL));
    g_autofree char *text = g_memdup2(input.bytes, input.size);
    json_auto_t *node = guest_json_parse(text, input.size, NULL);
    if (!node)
        return;
    g_autofree char *label = guest_json_label(node, "result.data");
    g_assert_true(g_utf8_validate(label, -1, NULL));
    g_assert_cmpint(guest_json_count(node, "id"), >=, 0);
    g_bytes_unref(guest_json_bytes(node, "result.data"));
    g_autoptr(GPtrArray) tabs = tabs_read(node, NULL);
    if (tabs)
        tabs_choose(tabs, "example", NULL);
}

/* The size of its reads, the head of a response, and WebSocket frames. */
void fuzz_browser_socket(Input input)
{
    size_t piece_bytes = input_take_number(&input, 1) + 1;
    g_auto(ByteQueue) received = {0}, sent = {0};
    ResponseHead head = {0};
    while (head.status == 0)
        if (!input_feed(&input, piece_bytes, &received) ||
            !response_head_take(&received, &head, NULL))
            return;

    g_autoptr(Websocket) websocket = websocket_new(&received, &sent, MESSAGE_BYTES_MAX);
    for (;;) {
        g_autoptr(GByteArray) message = NULL;
        if (!websocket_read(websocket, &message, NULL) ||
            (!message && !input_feed(&input, piece_bytes, &received)))
            return;
        g_assert_true(!message || message->len <= MESSAGE_BYTES_MAX);
    }
}
