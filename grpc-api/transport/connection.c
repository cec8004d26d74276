/* nghttp2's callbacks and the public functions only note in the Call what has happened, and
 * schedule it. call_advance() then acts on all that is noted, and it alone runs handlers. So no
 * handler is ever entered twice, or from inside nghttp2.
 *
 * Flow control is by stream. The connection's window is given back as bytes arrive, so no call can
 * hold up another. A stream's window is given back only while the call takes messages, which bounds
 * its input at one window and one message. */
#include "grpc-api/transport/connection.h"

#include "grpc-api/transport/framing.h"
#include "grpc-api/transport/http2-socket.h"

enum {
    STREAM_WINDOW = 512 * 1024,
    CONNECTION_WINDOW = 64 * 1024 * 1024,
    METADATA_LIMIT = 16 * 1024,
    /* What HTTP/2 counts for a header, beside its name and value. */
    HEADER_OVERHEAD = 32,
    /* A call is congested from this much queued output, until half of that is left. */
    CONGESTION_SIZE = 256 * 1024,
};

struct Connection {
    const Role *role;
    void *owner;
    GMainContext *context;
    nghttp2_session *session;
    Http2Socket *socket;
    bool closed;
    size_t header_limit; /* on the headers of all its calls together, or 0 */
    size_t header_size;
    GQueue calls;
    GQueue scheduled; /* the calls that wait for call_advance() */
};

/* For an event that happens once in a call. */
typedef enum {
    EVENT_AWAITED,
    EVENT_NOTED,
    EVENT_HANDLED,
} EventState;

struct Call {
    Connection *connection;
    GList in_calls;
    GList in_scheduled; /* its `data` is NULL unless the call is scheduled */
    const CallHandlers *handlers;
    void *data;
    GSource *deadline;
    GError *error;
    EventState end;
    Status status; /* that the server has sent */

    int32_t stream_id; /* 0 until a client has sent its headers */
    bool is_over_limit;
    uint32_t reset_code;
    bool stream_closed; /* for the HTTP/2 reason in `reset_code` */

    GHashTable *metadata;
    size_t metadata_size;
    const ProtobufCMessageDescriptor *input_type;
    ByteQueue input;
    size_t window_owed;
    EventState headers_arrival;
    EventState input_end;
    bool paused;
    /* Where exactly one message is due, it is held until the input ends. */
    bool takes_one;
    ProtobufCMessage *held;

    GPtrArray *headers; /* name, value, name, value, ... */
    GPtrArray *trailers;
    ByteQueue output;
    bool headers_sent;
    bool output_closed;
    bool congested;
};

static Call *call_new(Connection *connection)
{
    static const CallHandlers no_handlers;
    Call *call = g_new0(Call, 1);
    call->connection = connection;
    call->handlers = &no_handlers;
    call->metadata = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    call->headers = g_ptr_array_new_with_free_func(g_free);
    call->trailers = g_ptr_array_new_with_free_func(g_free);
    call->status = STATUS_CANCELLED;
    call->in_calls.data = call;
    g_queue_push_tail_link(&connection->calls, &call->in_calls);
    return call;
}

static void call_free(Call *call)
{
    g_queue_unlink(&call->connection->calls, &call->in_calls);
    if (call->deadline) {
        g_source_destroy(call->deadline);
        g_source_unref(call->deadline);
    }
    g_clear_error(&call->error);
    g_hash_table_unref(call->metadata);
    g_ptr_array_unref(call->headers);
    g_ptr_array_unref(call->trailers);
    byte_queue_clear(&call->input);
    byte_queue_clear(&call->output);
    message_free(call->held);
    g_free(call);
}

/* Asks for call_advance(), soon. */
static void call_schedule(Call *call)
{
    if (!call->in_scheduled.data) {
        call->in_scheduled.data = call;
        g_queue_push_tail_link(&call->connection->scheduled, &call->in_scheduled);
    }
    http2_socket_wake(call->connection->socket);
}

void call_set_handlers(Call *call, const CallHandlers *handlers, void *data)
{
    call->handlers = handlers;
    call->data = data;
}

const ProtobufCMethodDescriptor *method_find(const ProtobufCServiceDescriptor *service,
                                             const char *name)
{
    const ProtobufCMethodDescriptor *method =
        protobuf_c_service_descriptor_get_method_by_name(service, name);
    g_assert(method);
    return method;
}

char *method_path(const ProtobufCServiceDescriptor *service, const char *name)
{
    return g_strdup_printf("/%s/%s", service->name, name);
}

/* Metadata */

static void fields_add(GPtrArray *fields, const char *name, const char *value)
{
    g_ptr_array_add(fields, g_strdup(name));
    g_ptr_array_add(fields, g_strdup(value));
}

/* The result borrows the strings. */
static nghttp2_nv *fields_list(GPtrArray *fields)
{
    nghttp2_nv *list = g_new0(nghttp2_nv, fields->len / 2);
    for (unsigned i = 0; i < fields->len; i += 2) {
        char *name = fields->pdata[i];
        char *value = fields->pdata[i + 1];
        list[i / 2] = (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value),
                                   NGHTTP2_NV_FLAG_NONE};
    }
    return list;
}

void call_add_header(Call *call, const char *name, const char *value)
{
    fields_add(call->headers, name, value);
}

void call_add_trailer(Call *call, const char *name, const char *value)
{
    fields_add(call->trailers, name, value);
}

const char *call_get_metadata(Call *call, const char *name)
{
    return g_hash_table_lookup(call->metadata, name);
}

bool call_speaks_grpc(Call *call)
{
    const char *type = call_get_metadata(call, "content-type");
    if (!type)
        return false;
    g_autofree char *essence = g_ascii_strdown(type, (gssize)strcspn(type, "; "));
    return g_str_equal(essence, CONTENT_TYPE) || g_str_equal(essence, CONTENT_TYPE "+proto");
}

/* Ending */

/* Nothing more is delivered or queued, and `ended` gets `error`. Only the first end counts. */
static void call_end(Call *call, const GError *error)
{
    if (call->end == EVENT_AWAITED) {
        call->end = EVENT_NOTED;
        call->error = error ? g_error_copy(error) : NULL;
        call->output_closed = true;
    }
    call_schedule(call);
}

void call_abort(Call *call, const GError *error)
{
    call_end(call, error);
    if (call->stream_id == 0)
        call->stream_closed = true;
    if (call->stream_closed)
        return;
    /* The reset overtakes queued data. Were that dropped here, a clean end might be sent. */
    call->headers_sent = true;
    nghttp2_submit_rst_stream(call->connection->session, NGHTTP2_FLAG_NONE, call->stream_id,
                              NGHTTP2_CANCEL);
}

void call_cancel(Call *call)
{
    g_autoptr(GError) error = NULL;
    fail(&error, TINE_ERROR_CANCELLED, "the call was cancelled");
    call_abort(call, error);
}

void call_finish_with_status(Call *call, Status status, const char *text)
{
    if (call->end != EVENT_AWAITED)
        return;
    call->status = status;
    g_autofree char *code = g_strdup_printf("%u", status);
    call_add_trailer(call, "grpc-status", code);
    if (*text) {
        g_autofree char *encoded = status_text_encode(text);
        call_add_trailer(call, "grpc-message", encoded);
    }
    g_autoptr(GError) error = NULL;
    status_check(status, text, &error);
    call_end(call, error);
}

void call_finish(Call *call, const GError *error)
{
    call_finish_with_status(call, status_from_error(error), error ? error->message : "");
}

static void call_fail_with(Call *call, const GError *error)
{
    if (call->connection->role->is_server)
        call_finish(call, error);
    else
        call_abort(call, error);
}

void call_fail(Call *call, TineError code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autoptr(GError) error = g_error_new_valist(TINE_ERROR, (int)code, format, arguments);
    va_end(arguments);
    call_fail_with(call, error);
}

static gboolean on_deadline(GSource *source, GSourceFunc callback, void *data)
{
    Call *call = data;
    call_fail(call, TINE_ERROR_TIMEOUT, "the call's deadline has passed");
    /* A status would have to wait behind what the other end is not reading. */
    if (call->output.size > 0)
        call_cancel(call);
    return G_SOURCE_REMOVE;
}

/* GLib's own timeouts stop at 49 days. */
void call_set_deadline(Call *call, uint64_t timeout_ms)
{
    static GSourceFuncs functions = {.dispatch = on_deadline};
    int64_t timeout_us = (int64_t)MIN(timeout_ms, INT64_MAX / 2000) * 1000;
    call->deadline = g_source_new(&functions, sizeof(GSource));
    g_source_set_callback(call->deadline, NULL, call, NULL);
    g_source_set_ready_time(call->deadline, g_get_monotonic_time() + timeout_us);
    g_source_attach(call->deadline, call->connection->context);
}

/* Sending */

void call_send(Call *call, const ProtobufCMessage *message)
{
    if (call->output_closed || call->stream_closed)
        return;
    framing_put(&call->output, message);
    call->congested |= call->output.size >= CONGESTION_SIZE;
    call_schedule(call);
}

void call_close_output(Call *call)
{
    call->output_closed = true;
    call_schedule(call);
}

/* A call that has stopped taking messages stays congested, so that its sender waits for `ended`. */
bool call_is_congested(Call *call)
{
    return call->congested || call->output_closed || call->stream_closed;
}

static bool call_has_drained(Call *call)
{
    return call->congested && call->output.size < CONGESTION_SIZE / 2;
}

static ssize_t output_read(nghttp2_session *session, int32_t stream_id, uint8_t *buffer,
                           size_t room, uint32_t *flags, nghttp2_data_source *source, void *data)
{
    Call *call = source->ptr;
    size_t size = MIN(room, call->output.size);
    if (size > 0)
        memcpy(buffer, byte_queue_front(&call->output), size);
    byte_queue_drop(&call->output, size);
    if (call_has_drained(call))
        call_schedule(call);
    if (call->output.size > 0 || !call->output_closed)
        return size > 0 ? (ssize_t)size : NGHTTP2_ERR_DEFERRED;

    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (call->trailers->len > 0) {
        g_autofree nghttp2_nv *trailers = fields_list(call->trailers);
        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
        if (nghttp2_submit_trailer(session, stream_id, trailers, call->trailers->len / 2) != 0)
            return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    return (ssize_t)size;
}

/* Sends `headers`, after which `output` and `trailers` follow unless `alone`. */
static void call_submit(Call *call, bool alone)
{
    nghttp2_session *session = call->connection->session;
    g_autofree nghttp2_nv *headers = fields_list(call->headers);
    size_t count = call->headers->len / 2;
    const nghttp2_data_provider output = {.source.ptr = call, .read_callback = output_read};
    const nghttp2_data_provider *body = alone ? NULL : &output;

    call->headers_sent = true;
    int result = call->connection->role->is_server
                     ? nghttp2_submit_response(session, call->stream_id, headers, count, body)
                     : nghttp2_submit_request(session, NULL, headers, count, body, call);
    if (result > 0)
        call->stream_id = result;
    if (result < 0) {
        call_fail(call, TINE_ERROR_UNAVAILABLE, "cannot send: %s", nghttp2_strerror(result));
        call_cancel(call);
    }
}

void call_respond(Call *call, const char *http_status)
{
    /* With nothing to go between them, headers and trailers are sent as one. */
    bool trailers_only = call->output.size == 0 && call->headers->len == 0;
    GPtrArray *added = call->headers;
    call->headers = g_ptr_array_new_with_free_func(g_free);
    call_add_header(call, ":status", http_status);
    call_add_header(call, "content-type", CONTENT_TYPE);
    call_add_header(call, "grpc-accept-encoding", "identity");
    g_ptr_array_extend_and_steal(call->headers, added);
    for (unsigned i = 0; trailers_only && i < call->trailers->len; i += 2)
        call_add_header(call, call->trailers->pdata[i], call->trailers->pdata[i + 1]);
    call_submit(call, trailers_only);
}

void call_respond_with_text(Call *call, const char *content_type, const char *text)
{
    call_add_header(call, ":status", "200");
    call_add_header(call, "content-type", content_type);
    byte_queue_append(&call->output, text, strlen(text));
    call_end(call, NULL);
    call_submit(call, false);
}

/* A server holds its headers back until it has a message or a status to send. */
static void output_advance(Call *call)
{
    if (call->stream_closed)
        return;
    bool has_output = call->output.size > 0 || call->output_closed;
    if (!call->headers_sent && !call->connection->role->is_server)
        call_submit(call, false);
    else if (!call->headers_sent && has_output)
        call_respond(call, "200");
    else if (has_output)
        nghttp2_session_resume_data(call->connection->session, call->stream_id);
}

/* Receiving */

void call_expect(Call *call, const ProtobufCMessageDescriptor *type, bool just_one)
{
    call->input_type = type;
    call->takes_one = just_one;
}

ProtobufCMessage *call_take_response(Call *call)
{
    return g_steal_pointer(&call->held);
}

bool call_is_over_limit(Call *call)
{
    return call->is_over_limit;
}

void call_set_paused(Call *call, bool paused)
{
    if (call->paused && !paused)
        call_schedule(call);
    call->paused = paused;
}

/* Whether it is time to act on `event`, which then counts as handled. */
static bool event_take(Call *call, EventState *event)
{
    if (*event != EVENT_NOTED || call->end != EVENT_AWAITED)
        return false;
    *event = EVENT_HANDLED;
    return true;
}

static void call_deliver(Call *call, const ProtobufCMessage *message)
{
    if (call->handlers->received)
        call->handlers->received(call, message, call->data);
}

/* Releft whether there was a message. */
static bool input_take(Call *call)
{
    size_t limit = call->connection->role->is_server ? CALL_REQUEST_LIMIT : CALL_RESPONSE_LIMIT;
    g_autoptr(ProtobufCMessage) message = NULL;
    g_autoptr(GError) error = NULL;
    if (!framing_take(&call->input, call->input_type, limit, &message, &error))
        call_fail_with(call, error);
    if (!message)
        return false;

    if (!call->takes_one)
        call_deliver(call, message);
    else if (call->held)
        call_fail(call, TINE_ERROR_UNSUPPORTED, "expected one message, and got more");
    else
        call->held = g_steal_pointer(&message);
    return true;
}

static void requests_finish(Call *call)
{
    g_autoptr(ProtobufCMessage) request = g_steal_pointer(&call->held);
    if (request)
        call_deliver(call, request);
    else if (call->takes_one)
        call_fail(call, TINE_ERROR_UNSUPPORTED, "expected one message, and got none");
    else if (call->handlers->input_closed)
        call->handlers->input_closed(call, call->data);
}

static void input_finish(Call *call)
{
    /* On a stream that was reset, the reset is the better explanation. */
    if (call->input.size > 0 && call->reset_code == NGHTTP2_NO_ERROR)
        call_fail(call, TINE_ERROR_FAILED, "the stream ended in the middle of a message");
    else if (call->connection->role->is_server)
        requests_finish(call);
    else
        call->connection->role->response_ended(call, call->reset_code);
}

static void input_advance(Call *call)
{
    if (call->metadata_size > METADATA_LIMIT && call->headers_arrival != EVENT_AWAITED &&
        call->end == EVENT_AWAITED)
        call_fail(call, TINE_ERROR_EXHAUSTED, "the metadata is over the limit of %d bytes",
                  METADATA_LIMIT);
    if (event_take(call, &call->headers_arrival))
        call->connection->role->headers_arrived(call, call->connection->owner);

    while (call->end == EVENT_AWAITED && !call->paused && input_take(call))
        continue;
    if (call->end != EVENT_AWAITED)
        byte_queue_clear(&call->input);
    else if (call->paused && (call->input.size > 0 || call->connection->role->is_server))
        return;

    if (call->window_owed > 0 && !call->stream_closed)
        nghttp2_session_consume_stream(call->connection->session, call->stream_id,
                                       call->window_owed);
    call->window_owed = 0;
    if (event_take(call, &call->input_end))
        input_finish(call);
}

static void call_advance(Call *call)
{
    input_advance(call);
    if (call_has_drained(call) && !call->output_closed) {
        call->congested = false;
        if (call->handlers->drained)
            call->handlers->drained(call, call->data);
    }
    output_advance(call);
    if (call->end == EVENT_NOTED) {
        call->end = EVENT_HANDLED;
        if (call->connection->role->call_ended)
            call->connection->role->call_ended(call, call->status, call->connection->owner);
        if (call->handlers->ended)
            call->handlers->ended(call, call->error, call->data);
    }
}

/* nghttp2's callbacks */

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *data)
{
    if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    Call *call = call_new(data);
    call->stream_id = frame->hd.stream_id;
    call->is_over_limit = call->connection->calls.length > CONNECTION_CALL_LIMIT;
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
    connection->header_size += size;
    if (connection->header_limit && connection->header_size > connection->header_limit)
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
        call_schedule(call);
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
    call_schedule(call);
    return 0;
}

/* A server that has given its status tells a client that is still sending to stop. */
static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *data)
{
    Connection *connection = data;
    int32_t stream_id = frame->hd.stream_id;
    if (connection->role->is_server && frame_ends_stream(frame) &&
        nghttp2_session_get_stream_remote_close(session, stream_id) == 0)
        return nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, stream_id, NGHTTP2_NO_ERROR);
    return 0;
}

/* A server drops the call at once. A client first reads what has arrived. */
static void stream_note_closed(Call *call, uint32_t reset_code)
{
    call->stream_closed = true;
    call->reset_code = reset_code;
    if (call->connection->role->is_server)
        call_cancel(call);
    event_note(&call->input_end);
    call_schedule(call);
}

static int on_stream_closed(nghttp2_session *session, int32_t stream_id, uint32_t reset_code,
                            void *data)
{
    Call *call = nghttp2_session_get_stream_user_data(session, stream_id);
    if (call)
        stream_note_closed(call, reset_code);
    return 0;
}

/* The connection */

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
    /* By default, a peer's thousandth reset ends the connection. A cancelled call counts towards
     * CONNECTION_CALL_LIMIT until its handler is done, so resets cannot pile up work. */
    nghttp2_option_set_stream_reset_rate_limit(options, UINT32_MAX, UINT32_MAX);

    nghttp2_session *session;
    int result = connection->role->is_server
                     ? nghttp2_session_server_new2(&session, callbacks, connection, options)
                     : nghttp2_session_client_new2(&session, callbacks, connection, options);
    if (result != 0)
        g_error("out of memory");
    nghttp2_option_del(options);
    nghttp2_session_callbacks_del(callbacks);

    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
        /* Past this, a client queues calls silently. So it is set above our own limit, where the
         * client gets an error that says why. */
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, 2 * CONNECTION_CALL_LIMIT},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, METADATA_LIMIT},
    };
    nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, settings, G_N_ELEMENTS(settings));
    nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW);
    return session;
}

/* Each scheduled call advances once, so a busy one cannot keep the loop to itself. */
static void calls_advance(Connection *connection)
{
    for (unsigned left = connection->scheduled.length; left > 0; left--) {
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
    if (connection->closed && connection->calls.length == 0 && connection->role->finished)
        connection->role->finished(connection->owner);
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

Connection *connection_new(int fd, GMainContext *context, const Role *role, void *owner)
{
    static const Http2SocketHandlers handlers = {.work = connection_work,
                                                 .closed = connection_closed};
    Connection *connection = g_new0(Connection, 1);
    connection->role = role;
    connection->owner = owner;
    connection->context = context;
    connection->session = session_new(connection);
    connection->socket = http2_socket_new(fd, connection->session, context, &handlers, connection);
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
    http2_socket_free(connection->socket);
    nghttp2_session_del(connection->session);
    g_free(connection);
}

Call *connection_start_call(Connection *connection)
{
    Call *call = call_new(connection);
    if (connection->closed)
        connection->role->response_ended(call, NGHTTP2_CONNECT_ERROR);
    call_schedule(call);
    return call;
}

void connection_limit_headers(Connection *connection, size_t size)
{
    connection->header_limit = size;
}

void connection_drain(Connection *connection)
{
    nghttp2_submit_goaway(connection->session, NGHTTP2_FLAG_NONE,
                          nghttp2_session_get_last_proc_stream_id(connection->session),
                          NGHTTP2_NO_ERROR, NULL, 0);
    http2_socket_wake(connection->socket);
}

void connection_finish_calls(Connection *connection, const GError *error)
{
    for (GList *link = connection->calls.head; link; link = link->next)
        call_finish(link->data, error);
}
