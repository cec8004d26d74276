/* What a client sends, once nghttp2 has taken it out of HTTP/2. */
#include "grpc-api/proto/tine/v1/browser.pb-c.h"
#include "grpc-api/proto/tine/v1/files.pb-c.h"
#include "grpc-api/proto/tine/v1/processes.pb-c.h"
#include "grpc-api/proto/tine/v1/vms.pb-c.h"
#include "grpc-api/transport/framing.h"
#include "grpc-api/transport/status.h"
#include "tests/fuzz/fuzz.h"

enum {
    MESSAGE_LIMIT = 1024
};

/* Between them they have every kind of field. */
static const ProtobufCMessageDescriptor *const types[] = {
    &tine__v1__create_request__descriptor,
    &tine__v1__exec_request__descriptor,
    &tine__v1__tree_part__descriptor,
    &tine__v1__view_request__descriptor,
};

void fuzz_grpc_framing(Input input)
{
    const ProtobufCMessageDescriptor *type =
        types[input_take_number(&input, 1) % G_N_ELEMENTS(types)];
    size_t piece_bytes = input_take_number(&input, 1) + 1;
    g_auto(ByteQueue) queue = {0};
    for (;;) {
        g_autoptr(GError) error = NULL;
        g_autoptr(ProtobufCMessage) message = NULL;
        bool taken = framing_take(&queue, type, MESSAGE_LIMIT, &message, &error);
        assert_outcome(taken, error);
        if (!taken || (!message && !input_feed(&input, piece_bytes, &queue)))
            return;
        if (!message)
            continue;
        /* The server copies what it has taken, and checks no more. */
        g_autoptr(ProtobufCMessage) copy = message_copy(message);
        g_assert_nonnull(copy);
    }
}

void fuzz_grpc_headers(Input input)
{
    g_autofree char *value = input_as_text(input);
    g_autofree char *text = status_text_decode(value);
    g_assert_true(g_utf8_validate(text, -1, NULL));
    g_autofree char *encoded = status_text_encode(value);
    for (const char *each = encoded; *each; each++)
        g_assert_true(g_ascii_isprint(*each));

    uint64_t timeout_ms, again_ms;
    if (!timeout_decode(value, &timeout_ms))
        return;
    g_autofree char *timeout = timeout_encode(timeout_ms);
    g_assert_true(timeout_decode(timeout, &again_ms) && again_ms >= timeout_ms);
}
