#include "engine/operations/browser/devtools.h"

#include <libsoup/soup.h>

#include "cow-store/base/text.h"
#include "engine/operations/browser/response.h"
#include "engine/operations/browser/websocket.h"

/* Chromium refuses a Host header that names anything but an IP address or localhost. */
#define REQUEST_FORMAT "GET %s%s HTTP/1.1\r\nHost: 127.0.0.1:9222\r\n%s\r\n"
/* The key guards against caches, of which there are none on the way, so any will do. */
#define UPGRADE_HEADERS \
    "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n" \
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"

enum {
    DEBUGGING_PORT = 9222,
    MESSAGE_BYTES_MAX = 32 * 1024 * 1024,
    QUOTED_BYTES_MAX = 200,
};

/* Counts references, so that a handler can free it in the middle of a delivery. */
struct Devtools {
    LinkStream *stream; /* NULL once it is over */
    const DevtoolsHandlers *handlers;
    void *data;
    bool connected;
    ByteQueue input;
    ByteQueue output; /* waits for the upgrade */
    ResponseHead head;
    Websocket *websocket; /* NULL for the list */
    int32_t last_id;
};

static void devtools_clear(void *data)
{
    Devtools *devtools = data;
    g_clear_pointer(&devtools->websocket, websocket_free);
    byte_queue_clear(&devtools->input);
    byte_queue_clear(&devtools->output);
}

void devtools_free(Devtools *devtools)
{
    g_clear_pointer(&devtools->stream, link_stream_free);
    g_rc_box_release_full(devtools, devtools_clear);
}

static void devtools_fail(Devtools *devtools, const GError *error)
{
    g_clear_pointer(&devtools->stream, link_stream_free);
    devtools->handlers->failed(error, devtools->data);
}

/* Sending */

static void bytes_send(Devtools *devtools, const void *bytes, size_t size)
{
    Agent__Data piece = AGENT__DATA__INIT;
    for (size_t offset = 0; offset < size; offset += piece.data.len) {
        piece.data.data = (uint8_t *)bytes + offset;
        piece.data.len = MIN(size - offset, LINK_CHUNK_BYTES);
        link_stream_send(devtools->stream, &piece.base);
    }
}

static bool is_upgraded(const Devtools *devtools)
{
    return devtools->stream && devtools->head.status == SOUP_STATUS_SWITCHING_PROTOCOLS;
}

static void output_flush(Devtools *devtools)
{
    if (!is_upgraded(devtools) || devtools->output.size == 0)
        return;
    bytes_send(devtools, byte_queue_front(&devtools->output), devtools->output.size);
    byte_queue_clear(&devtools->output);
}

int32_t devtools_send(Devtools *devtools, const char *method, json_t *parameters)
{
    devtools->last_id = devtools->last_id % INT32_MAX + 1;
    json_auto_t *command = json_pack("{s:i, s:s, s:o}", "id", devtools->last_id, "method", method,
                                     "params", parameters ?: json_object());
    g_autofree char *text = json_dumps(command, JSON_COMPACT);
    websocket_write(devtools->websocket, text);
    output_flush(devtools);
    return devtools->last_id;
}

bool devtools_is_writable(Devtools *devtools)
{
    return is_upgraded(devtools) && link_stream_is_writable(devtools->stream);
}

void devtools_set_paused(Devtools *devtools, bool paused)
{
    if (devtools->stream)
        link_stream_set_paused(devtools->stream, paused);
}

static void on_writable(void *data)
{
    Devtools *devtools = data;
    if (devtools->handlers->writable)
        devtools->handlers->writable(devtools->data);
}

/* Receiving */

static bool message_deliver(Devtools *devtools, char *text, size_t size, GError **error)
{
    json_auto_t *message = guest_json_parse(text, size, error);
    if (message)
        devtools->handlers->message(message, devtools->data);
    return message != NULL;
}

static bool list_receive(Devtools *devtools, GError **error)
{
    const ResponseHead *head = &devtools->head;
    if (head->status != SOUP_STATUS_OK || head->body_bytes == 0)
        return fail(error, TINE_ERROR_WRONG_STATE, "what answers on its port 9222 is no browser");
    if (head->body_bytes > MESSAGE_BYTES_MAX)
        return fail(error, TINE_ERROR_EXHAUSTED, "the browser's list of pages is too long");
    if (devtools->input.size < head->body_bytes)
        return true;
    g_clear_pointer(&devtools->stream, link_stream_free);
    return message_deliver(devtools, (char *)byte_queue_front(&devtools->input), head->body_bytes,
                           error);
}

static bool session_receive(Devtools *devtools, bool is_first, GError **error)
{
    if (!is_upgraded(devtools))
        return fail(error, TINE_ERROR_UNAVAILABLE, "the browser no longer has the page");
    if (is_first) {
        output_flush(devtools);
        on_writable(devtools);
    }
    while (devtools->stream) {
        g_autoptr(GByteArray) text = NULL;
        if (!websocket_read(devtools->websocket, &text, error))
            return false;
        if (!text)
            break;
        if (!message_deliver(devtools, (char *)text->data, text->len, error))
            return false;
    }
    return true;
}

static bool input_take(Devtools *devtools, GError **error)
{
    bool is_first = devtools->head.status == 0;
    if (is_first && !response_head_take(&devtools->input, &devtools->head, error))
        return false;
    if (devtools->head.status == 0)
        return true;
    return devtools->websocket ? session_receive(devtools, is_first, error)
                               : list_receive(devtools, error);
}

static void on_data(const ProtobufCMessage *message, void *data)
{
    Devtools *devtools = g_rc_box_acquire(data);
    const ProtobufCBinaryData *bytes = &((const Agent__Data *)message)->data;
    devtools->connected = true;
    byte_queue_append(&devtools->input, bytes->data, bytes->len);
    g_autoptr(GError) error = NULL;
    if (!input_take(devtools, &error))
        devtools_fail(devtools, error);
    g_rc_box_release_full(devtools, devtools_clear);
}

static void on_closed(void *data)
{
    Devtools *devtools = data;
    g_autoptr(GError) error = NULL;
    fail(&error, TINE_ERROR_UNAVAILABLE, "%s",
         devtools->websocket ? "the page was closed" : "its port 9222 closed without an answer");
    devtools_fail(devtools, error);
}

static void on_ended(const GError *cause, void *data)
{
    Devtools *devtools = data;
    g_autoptr(GError) error = NULL;
    /* A refused connection has the same code as the loss of the VM, so only the text tells them
     * apart. */
    if (cause && !devtools->connected && g_str_has_prefix(cause->message, "cannot connect"))
        fail(&error, TINE_ERROR_WRONG_STATE,
             "no browser listens on its port 9222; VMs of the image 'browser' run one");
    if (cause)
        devtools_fail(devtools, error ?: cause);
    else
        on_closed(devtools);
}

bool devtools_check_reply(json_t *reply, GError **error)
{
    if (!guest_json_find(reply, "error"))
        return true;
    g_autofree char *reason = guest_json_label(reply, "error.message");
    g_autofree char *printable = text_escape(reason, MIN(strlen(reason), QUOTED_BYTES_MAX));
    return fail(error, TINE_ERROR_FAILED, "the browser says: %s", printable);
}

/* Opening */

static Devtools *devtools_open(Link *link, const char *head, const DevtoolsHandlers *handlers,
                               void *data, GError **error)
{
    static const LinkStreamHandlers stream_handlers = {on_data, on_closed, on_writable, on_ended};
    Agent__Connect connect = AGENT__CONNECT__INIT;
    connect.port = DEBUGGING_PORT;
    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_CONNECT;
    request.connect = &connect;

    Devtools *devtools = g_rc_box_new0(Devtools);
    devtools->handlers = handlers;
    devtools->data = data;
    devtools->stream =
        link_open(link, &request, &agent__data__descriptor, &stream_handlers, devtools, error);
    if (!devtools->stream) {
        devtools_free(devtools);
        return NULL;
    }
    bytes_send(devtools, head, strlen(head));
    return devtools;
}

Devtools *devtools_list(Link *link, const DevtoolsHandlers *handlers, void *data, GError **error)
{
    g_autofree char *head = g_strdup_printf(REQUEST_FORMAT, "/json/list", "", "");
    return devtools_open(link, head, handlers, data, error);
}

Devtools *devtools_attach(Link *link, const char *id, const DevtoolsHandlers *handlers, void *data,
                          GError **error)
{
    g_autofree char *escaped = g_uri_escape_string(id, NULL, false);
    g_autofree char *head =
        g_strdup_printf(REQUEST_FORMAT, "/devtools/page/", escaped, UPGRADE_HEADERS);
    Devtools *devtools = devtools_open(link, head, handlers, data, error);
    if (devtools)
        devtools->websocket = websocket_new(&devtools->input, &devtools->output, MESSAGE_BYTES_MAX);
    return devtools;
}
