#include "grpc-api/clients/web/session.h"

#include <jansson.h>

#include "grpc-api/clients/common/output/json.h"
#include "grpc-api/clients/common/rpc/rpc.h"
#include "grpc-api/clients/web/request.h"

enum {
    /* The longest input is a paste. */
    INPUT_BYTES_MAX = 1024 * 1024,
    /* libsoup gives no backpressure, so the page acknowledges each frame that it has shown. */
    UNSHOWN_FRAMES_MAX = 2,
};

typedef struct {
    SoupWebsocketConnection *socket;
    Rpc rpc;
    unsigned unshown_frames;
} Session;

static GList *sessions;

static bool socket_is_open(const Session *session)
{
    return soup_websocket_connection_get_state(session->socket) == SOUP_WEBSOCKET_STATE_OPEN;
}

static void event_send(Session *session, const Tine__V1__ViewEvent *event)
{
    g_autofree char *text = json_format(&event->base, true);
    soup_websocket_connection_send_text(session->socket, text);
}

static void frame_send(Session *session, Tine__V1__ViewEvent event)
{
    Tine__V1__ViewFrame frame = *event.frame;
    ProtobufCBinaryData jpeg = frame.jpeg;
    frame.jpeg.len = 0;
    event.frame = &frame;
    event_send(session, &event);
    soup_websocket_connection_send_binary(session->socket, jpeg.data, jpeg.len);
    rpc_set_paused(&session->rpc, ++session->unshown_frames >= UNSHOWN_FRAMES_MAX);
}

static bool on_event(const void *message, void *data, GError **error)
{
    Session *session = data;
    const Tine__V1__ViewEvent *event = message;
    if (!socket_is_open(session))
        return fail(error, TINE_ERROR_CANCELLED, "the view was closed");
    if (event->event_case == TINE__V1__VIEW_EVENT__EVENT_FRAME)
        frame_send(session, *event);
    else
        event_send(session, event);
    return true;
}

static bool input_send(Session *session, const char *text, size_t size, GError **error)
{
    auto_message Tine__V1__ViewRequest *request = view_request_parse(text, size, error);
    if (!request)
        return false;
    /* Mouse moves are dropped while the call is congested, since they would arrive stale. */
    bool is_move = request->input_case == TINE__V1__VIEW_REQUEST__INPUT_MOUSE &&
                   request->mouse->action == TINE__V1__MOUSE_ACTION__MOUSE_ACTION_MOVE;
    if (!is_move || !rpc_is_congested(&session->rpc))
        rpc_send(&session->rpc, &request->base);
    return true;
}

static void on_message(SoupWebsocketConnection *socket, int type, GBytes *message, void *data)
{
    Session *session = data;
    size_t size;
    const char *text = g_bytes_get_data(message, &size);
    GError *error = NULL;
    if (size == strlen("shown") && memcmp(text, "shown", size) == 0) {
        session->unshown_frames -= session->unshown_frames > 0;
        rpc_set_paused(&session->rpc, false);
    } else if (!input_send(session, text, size, &error)) {
        rpc_abort(&session->rpc, error);
    }
}

static void on_closed(SoupWebsocketConnection *socket, void *data)
{
    Session *session = data;
    rpc_abort(&session->rpc, g_error_new_literal(TINE_ERROR, TINE_ERROR_CANCELLED, "closed"));
}

void session_start(SoupWebsocketConnection *socket, char *vm, char *page)
{
    /* The engine may have been restarted since the last call. A view does not start one. */
    if (!sessions)
        rpc_disconnect();

    Session *session = g_new(Session, 1);
    *session = (Session){g_object_ref(socket), {.receive = on_event, .data = session}, 0};
    sessions = g_list_prepend(sessions, session);
    soup_websocket_connection_set_max_incoming_payload_size(socket, INPUT_BYTES_MAX);
    g_signal_connect(socket, "message", G_CALLBACK(on_message), session);
    g_signal_connect(socket, "closed", G_CALLBACK(on_closed), session);

    Tine__V1__ViewRequest request = TINE__V1__VIEW_REQUEST__INIT;
    request.vm = vm;
    request.page = page;
    if (rpc_connect_if_running(&session->rpc.error))
        rpc_open(&session->rpc, BROWSER, "View", &request.base, &session->rpc.error);
}

static void error_send(Session *session)
{
    const GError *error = session->rpc.error;
    g_autofree char *reason = g_utf8_make_valid(error ? error->message : "the view has ended", -1);
    json_t *message = json_pack("{s:s}", "error", reason);
    g_autofree char *text = json_dumps(message, JSON_COMPACT);
    json_decref(message);
    soup_websocket_connection_send_text(session->socket, text);
}

/* The page closes the socket once it has the error. A close from here could overtake that message.
 */
static void session_free(Session *session)
{
    g_signal_handlers_disconnect_by_data(session->socket, session);
    if (socket_is_open(session)) {
        error_send(session);
        g_signal_connect(session->socket, "closed", G_CALLBACK(g_object_unref), NULL);
    } else {
        g_object_unref(session->socket);
    }
    rpc_clear(&session->rpc);
    g_free(session);
}

void sessions_free_ended(void)
{
    for (GList *link = sessions, *next; link; link = next) {
        next = link->next;
        Session *session = link->data;
        if (!session->rpc.call) {
            sessions = g_list_delete_link(sessions, link);
            session_free(session);
        }
    }
}
