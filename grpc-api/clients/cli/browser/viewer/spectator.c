#include "grpc-api/clients/cli/browser/viewer/spectator.h"

#include <json-glib/json-glib.h>

#include "grpc-api/clients/cli/browser/browser.h"
#include "grpc-api/clients/cli/browser/viewer/request.h"
#include "grpc-api/clients/cli/output/json.h"

enum {
    /* A paste is the longest. */
    INPUT_BYTES_MAX = 1024 * 1024,
    /* libsoup does not say when a socket is behind, so the page does. */
    UNSHOWN_FRAMES_MAX = 2,
};

typedef struct {
    SoupWebsocketConnection *socket;
    Rpc rpc;
    unsigned unshown_frames;
} Spectator;

static GList *spectators;

static bool socket_is_open(const Spectator *spectator)
{
    return soup_websocket_connection_get_state(spectator->socket) == SOUP_WEBSOCKET_STATE_OPEN;
}

static void json_send(Spectator *spectator, const Tine__V1__ViewEvent *event)
{
    g_autofree char *text = json_format(&event->base, true);
    soup_websocket_connection_send_text(spectator->socket, text);
}

static void frame_send(Spectator *spectator, Tine__V1__ViewEvent event)
{
    Tine__V1__ViewFrame frame = *event.frame;
    ProtobufCBinaryData jpeg = frame.jpeg;
    frame.jpeg.len = 0;
    event.frame = &frame;
    json_send(spectator, &event);
    soup_websocket_connection_send_binary(spectator->socket, jpeg.data, jpeg.len);
    rpc_set_paused(&spectator->rpc, ++spectator->unshown_frames >= UNSHOWN_FRAMES_MAX);
}

static bool on_event(const void *message, void *data, GError **error)
{
    Spectator *spectator = data;
    const Tine__V1__ViewEvent *event = message;
    if (!socket_is_open(spectator))
        return fail(error, TINE_ERROR_CANCELLED, "the view was closed");
    if (event->event_case == TINE__V1__VIEW_EVENT__EVENT_FRAME)
        frame_send(spectator, *event);
    else
        json_send(spectator, event);
    return true;
}

static bool input_send(Spectator *spectator, const char *text, size_t size, GError **error)
{
    auto_message Tine__V1__ViewRequest *request = view_request_parse(text, size, error);
    if (!request)
        return false;
    /* A guest that is behind has no use for where the pointer once was. */
    bool is_move = request->input_case == TINE__V1__VIEW_REQUEST__INPUT_MOUSE &&
                   request->mouse->action == TINE__V1__MOUSE_ACTION__MOUSE_ACTION_MOVE;
    if (!is_move || !rpc_is_congested(&spectator->rpc))
        rpc_send(&spectator->rpc, &request->base);
    return true;
}

static void on_message(SoupWebsocketConnection *socket, int type, GBytes *message, void *data)
{
    Spectator *spectator = data;
    size_t size;
    const char *text = g_bytes_get_data(message, &size);
    GError *error = NULL;
    if (size == strlen("shown") && memcmp(text, "shown", size) == 0) {
        spectator->unshown_frames -= spectator->unshown_frames > 0;
        rpc_set_paused(&spectator->rpc, false);
    } else if (!input_send(spectator, text, size, &error)) {
        rpc_abort(&spectator->rpc, error);
    }
}

static void on_closed(SoupWebsocketConnection *socket, void *data)
{
    Spectator *spectator = data;
    rpc_abort(&spectator->rpc, g_error_new_literal(TINE_ERROR, TINE_ERROR_CANCELLED, "closed"));
}

void spectator_admit(SoupWebsocketConnection *socket, char *vm, char *page)
{
    /* The engine may have been restarted since the last call. A view does not start one. */
    if (!spectators)
        rpc_disconnect();

    Spectator *spectator = g_new(Spectator, 1);
    *spectator = (Spectator){g_object_ref(socket), {.receive = on_event, .data = spectator}, 0};
    spectators = g_list_prepend(spectators, spectator);
    soup_websocket_connection_set_max_incoming_payload_size(socket, INPUT_BYTES_MAX);
    g_signal_connect(socket, "message", G_CALLBACK(on_message), spectator);
    g_signal_connect(socket, "closed", G_CALLBACK(on_closed), spectator);

    Tine__V1__ViewRequest request = TINE__V1__VIEW_REQUEST__INIT;
    request.vm = vm;
    request.page = page;
    if (rpc_connect_if_running(&spectator->rpc.error))
        rpc_open(&spectator->rpc, BROWSER, "View", &request.base, &spectator->rpc.error);
}

static void farewell_send(Spectator *spectator)
{
    const GError *error = spectator->rpc.error;
    g_autofree char *reason = g_utf8_make_valid(error ? error->message : "the view has ended", -1);
    g_autoptr(GVariant) farewell =
        g_variant_ref_sink(g_variant_new_parsed("{'error': %s}", reason));
    g_autofree char *text = json_gvariant_serialize_data(farewell, NULL);
    soup_websocket_connection_send_text(spectator->socket, text);
}

/* The page closes the socket once it has the reason, which a close from here could overtake. */
static void spectator_dismiss(Spectator *spectator)
{
    g_signal_handlers_disconnect_by_data(spectator->socket, spectator);
    if (socket_is_open(spectator)) {
        farewell_send(spectator);
        g_signal_connect(spectator->socket, "closed", G_CALLBACK(g_object_unref), NULL);
    } else {
        g_object_unref(spectator->socket);
    }
    rpc_clear(&spectator->rpc);
    g_free(spectator);
}

void spectators_sweep(void)
{
    for (GList *link = spectators, *next; link; link = next) {
        next = link->next;
        Spectator *spectator = link->data;
        if (!spectator->rpc.call) {
            spectators = g_list_delete_link(spectators, link);
            spectator_dismiss(spectator);
        }
    }
}
