#include "grpc-api/transport/connection.h"

enum {
    STREAM_WINDOW = 512 * 1024,
    CONNECTION_WINDOW = 64 * 1024 * 1024,
    /* What HTTP/2 counts for a header, beside its name and value. */
    HEADER_OVERHEAD = 32,
    /* Of all headers until a call is admitted. A few bytes on the wire can stand for many. */
    UNADMITTED_LIMIT = 512 * 1024,
};

void connection_schedule(Call *call)
{
    if (!call->in_scheduled.data) {
        call->in_scheduled.data = call;
        g_queue_push_tail_link(&call->connection->scheduled, &call->in_scheduled);
    }
    carrier_wake(call->connection->carrier);
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *data)
{
    if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    Call *call = call_new(data);
    call->stream_id = frame->hd.stream_id;
    call->is_surplus = call->connection->calls.length > CONNECTION_CALL_LIMIT;
    return nghttp2_session_set_stream_user_data(session, call->stream_id, call);
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                     void *data)
{
    Call *call = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    if (!call)
        return 0;
    Connection *connection = data;
    size_t size = name_size + value_size + HEADER_OVERHEAD;
    if (connection->is_stranger && !connection->was_admitted &&
        (connection->unadmitted_size += size) > UNADMITTED_LIMIT)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    call->metadata_size += size;
    if (call->metadata_size > METADATA_LIMIT)
        return 0;

    /* nghttp2 ends both with a NUL. As in HTTP, a repeated name is a list. */
    const char *earlier = g_hash_table_lookup(call->metadata, name);
    g_hash_table_insert(call->metadata, g_strdup((const char *)name),
                        earlier ? g_strconcat(earlier, ",", value, NULL)
                                : g_strdup((const char *)value));
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream_id, const uint8_t *bytes,
                   size_t size, void *data)
{
    Call *call = nghttp2_session_get_stream_user_data(session, stream_id);
    if (call) {
        byte_queue_append(&call->input, bytes, size);
        call->window_owed += size;
        connection_schedule(call);
    }
    return nghttp2_session_consume_connection(session, size);
}

static bool frame_ends_stream(const nghttp2_frame *frame)
{
    return (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
           (frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
}

static void event_note(EventState *event)
{
    if (*event == EVENT_AWAITED)
        *event = EVENT_NOTED;
}

static int on_frame_received(nghttp2_session *session, const nghttp2_frame *frame, void *data)
{
    Call *call = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    if (!call)
        return 0;
    if (frame->hd.type == NGHTTP2_HEADERS)
        event_note(&call->headers_arrival);
    if (frame_ends_stream(frame))
        event_note(&call->input_end);
    connection_schedule(call);
    return 0;
}

/* A server that has given its status tells a client that is still sending to stop. */
static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *data)
{
    Connection *connection = data;
    int32_t stream_id = frame->hd.stream_id;
    if (connection->side->is_server && frame_ends_stream(frame) &&
        nghttp2_session_get_stream_remote_close(session, stream_id) == 0)
        return nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, stream_id, NGHTTP2_NO_ERROR);
    return 0;
}

/* A server drops the call at once. A client first reads what has arrived. */
static void stream_note_closed(Call *call, uint32_t reset_code)
{
    call->stream_closed = true;
    call->reset_code = reset_code;
    if (call->connection->side->is_server)
        call_cancel(call);
    event_note(&call->input_end);
    connection_schedule(call);
}

static int on_stream_closed(nghttp2_session *session, int32_t stream_id, uint32_t reset_code,
                            void *data)
{
    Call *call = nghttp2_session_get_stream_user_data(session, stream_id);
    if (call)
        stream_note_closed(call, reset_code);
    return 0;
}

static nghttp2_session *session_new(Connection *connection)
{
    nghttp2_session_callbacks *callbacks;
    nghttp2_option *options;
    if (nghttp2_session_callbacks_new(&callbacks) != 0 || nghttp2_option_new(&options) != 0)
        g_error("out of memory");
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame_received);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
    nghttp2_option_set_no_auto_window_update(options, 1);
    nghttp2_option_set_no_closed_streams(options, 1);

    nghttp2_session *session;
    int result = connection->side->is_server
                     ? nghttp2_session_server_new2(&session, callbacks, connection, options)
                     : nghttp2_session_client_new2(&session, callbacks, connection, options);
    if (result != 0)
        g_error("out of memory");
    nghttp2_option_del(options);
    nghttp2_session_callbacks_del(callbacks);

    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
        /* A client holds back in silence what passes this. Below it, it can be told why. */
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, 2 * CONNECTION_CALL_LIMIT},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, METADATA_LIMIT},
    };
    nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, settings, G_N_ELEMENTS(settings));
    nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW);
    return session;
}

/* Each call that was waiting gets one turn, so a busy one cannot keep the loop to itself. */
static void calls_advance(Connection *connection)
{
    for (unsigned turns = connection->scheduled.length; turns > 0; turns--) {
        Call *call = g_steal_pointer(&g_queue_pop_head_link(&connection->scheduled)->data);
        call_advance(call);
        if (call->end == EVENT_HANDLED && call->stream_closed && !call->in_scheduled.data)
            call_free(call);
    }
}

static void connection_work(void *data)
{
    Connection *connection = data;
    calls_advance(connection);
    if (connection->closed && connection->calls.length == 0 && connection->side->finished)
        connection->side->finished(connection);
}

static void connection_closed(void *data)
{
    Connection *connection = data;
    connection->closed = true;
    for (GList *link = connection->calls.head; link; link = link->next) {
        Call *call = link->data;
        if (!call->stream_closed)
            stream_note_closed(call, NGHTTP2_CONNECT_ERROR);
    }
}

Connection *connection_new(int fd, GMainContext *context, const Side *side, void *owner)
{
    static const CarrierHandlers handlers = {.work = connection_work, .closed = connection_closed};
    Connection *connection = g_new0(Connection, 1);
    connection->side = side;
    connection->owner = owner;
    connection->context = context;
    connection->session = session_new(connection);
    connection->carrier = carrier_new(fd, connection->session, context, &handlers, connection);
    return connection;
}

void connection_free(Connection *connection, const GError *error)
{
    while (connection->calls.length > 0) {
        for (GList *link = connection->calls.head; link; link = link->next)
            call_end(link->data, error);
        connection_closed(connection);
        calls_advance(connection);
    }
    carrier_free(connection->carrier);
    nghttp2_session_del(connection->session);
    g_free(connection);
}
