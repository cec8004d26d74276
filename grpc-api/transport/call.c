#include "grpc-api/transport/connection.h"
#include "grpc-api/transport/framing.h"

enum {
    /* A call is congested from this much queued output, until half of that is left. */
    CONGESTION_SIZE = 256 * 1024,
};

Call *call_new(Connection *connection)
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

void call_free(Call *call)
{
    g_queue_unlink(&call->connection->calls, &call->in_calls);
    if (call->deadline) {
        g_source_destroy(call->deadline);
        g_source_unref(call->deadline);
    }
    g_clear_error(&call->error);
    g_free(call->token_name);
    g_hash_table_unref(call->metadata);
    g_ptr_array_unref(call->headers);
    g_ptr_array_unref(call->trailers);
    byte_queue_clear(&call->input);
    byte_queue_clear(&call->output);
    message_free(call->held);
    g_free(call);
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

void call_end(Call *call, const GError *error)
{
    if (call->end == EVENT_AWAITED) {
        call->end = EVENT_NOTED;
        call->error = error ? g_error_copy(error) : NULL;
        call->output_closed = true;
    }
    connection_schedule(call);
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

void call_fail(Call *call, TineError code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autoptr(GError) error = g_error_new_valist(TINE_ERROR, (int)code, format, arguments);
    va_end(arguments);
    call->connection->side->fail(call, error);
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
    connection_schedule(call);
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
        connection_schedule(call);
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

void call_submit(Call *call, bool alone)
{
    nghttp2_session *session = call->connection->session;
    g_autofree nghttp2_nv *headers = fields_list(call->headers);
    size_t count = call->headers->len / 2;
    const nghttp2_data_provider output = {.source.ptr = call, .read_callback = output_read};
    const nghttp2_data_provider *body = alone ? NULL : &output;

    call->headers_sent = true;
    int result = call->connection->side->is_server
                     ? nghttp2_submit_response(session, call->stream_id, headers, count, body)
                     : nghttp2_submit_request(session, NULL, headers, count, body, call);
    if (result > 0)
        call->stream_id = result;
    if (result < 0) {
        call_fail(call, TINE_ERROR_UNAVAILABLE, "cannot send: %s", nghttp2_strerror(result));
        call_cancel(call);
    }
}

static void output_advance(Call *call)
{
    if (call->stream_closed)
        return;
    if (!call->headers_sent)
        call->connection->side->send_headers(call);
    else if (call->output.size > 0 || call->output_closed)
        nghttp2_session_resume_data(call->connection->session, call->stream_id);
}

/* Receiving */

void call_set_paused(Call *call, bool paused)
{
    if (call->paused && !paused)
        connection_schedule(call);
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

void call_deliver(Call *call, const ProtobufCMessage *message)
{
    if (call->handlers->received)
        call->handlers->received(call, message, call->data);
}

/* Returns whether there was a message. */
static bool input_take(Call *call)
{
    const Side *side = call->connection->side;
    g_autoptr(ProtobufCMessage) message = NULL;
    g_autoptr(GError) error = NULL;
    if (!framing_take(&call->input, call->input_type, side->message_limit, &message, &error))
        side->fail(call, error);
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

static void input_finish(Call *call)
{
    /* On a stream that was reset, the reset is the better explanation. */
    if (call->input.size > 0 && call->reset_code == NGHTTP2_NO_ERROR)
        call_fail(call, TINE_ERROR_FAILED, "the stream ended in the middle of a message");
    else
        call->connection->side->input_ended(call);
}

static void input_advance(Call *call)
{
    if (call->metadata_size > METADATA_LIMIT && call->headers_arrival != EVENT_AWAITED &&
        call->end == EVENT_AWAITED)
        call_fail(call, TINE_ERROR_EXHAUSTED, "the metadata is over the limit of %d bytes",
                  METADATA_LIMIT);
    if (event_take(call, &call->headers_arrival))
        call->connection->side->headers_arrived(call);

    while (call->end == EVENT_AWAITED && !call->paused && input_take(call))
        continue;
    if (call->end != EVENT_AWAITED)
        byte_queue_clear(&call->input);
    else if (call->paused && (call->input.size > 0 || call->connection->side->is_server))
        return;

    if (call->window_owed > 0 && !call->stream_closed)
        nghttp2_session_consume_stream(call->connection->session, call->stream_id,
                                       call->window_owed);
    call->window_owed = 0;
    if (event_take(call, &call->input_end))
        input_finish(call);
}

void call_advance(Call *call)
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
        if (call->connection->side->ended)
            call->connection->side->ended(call);
        if (call->handlers->ended)
            call->handlers->ended(call, call->error, call->data);
    }
}
