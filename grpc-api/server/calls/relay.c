#include "grpc-api/server/calls/relay.h"

enum {
    VM_FIELD = 1,
    /* For a response that is merged from replies, of which a guest could send any number. */
    MERGED_LIMIT = 16 * 1024 * 1024,
};

typedef struct {
    Daemon *daemon;
    const RelayType *type;
    const ProtobufCMessageDescriptor *response_type;
    char *vm;
    ProtobufCMessage *opening;
    ProtobufCMessage *first_input;
    Link *link;
    LinkStream *stream;
    Call *call;
    GByteArray *replies; /* packed; in protobuf, to concatenate is to merge */
} Relay;

static void relay_free(void *data)
{
    Relay *relay = data;
    /* Cancelling an Exec kills its process, which must outlive the engine. */
    if (relay->stream && !relay->daemon->engine)
        link_detach(relay->link, ENGINE_STOPPED);
    g_clear_pointer(&relay->stream, link_stream_free);
    g_clear_pointer(&relay->link, link_unref);
    message_free(relay->opening);
    message_free(relay->first_input);
    g_byte_array_unref(relay->replies);
    g_free(relay->vm);
    g_free(relay);
}

/* From the client to the guest */

void relay_send_bytes(LinkStream *stream, const ProtobufCMessage *message,
                      ProtobufCBinaryData *field, ProtobufCBinaryData bytes)
{
    for (size_t offset = 0; offset < bytes.len; offset += field->len) {
        field->data = bytes.data + offset;
        field->len = MIN(bytes.len - offset, LINK_CHUNK_BYTES);
        link_stream_send(stream, message);
    }
}

static void on_request(Call *call, const ProtobufCMessage *request, void *data)
{
    Relay *relay = data;
    g_autoptr(GError) error = NULL;
    if (relay->type->send(relay->stream, request, &error))
        call_set_paused(call, !link_stream_is_writable(relay->stream));
    else
        call_finish(call, error);
}

static void on_requests_closed(Call *call, void *data)
{
    Relay *relay = data;
    link_stream_close(relay->stream);
}

static void on_stream_writable(void *data)
{
    Relay *relay = data;
    call_set_paused(relay->call, false);
}

static void on_call_ended(Call *call, const GError *error, void *data)
{
    relay_free(data);
}

/* From the guest to the client */

static void reply_merge(Relay *relay, const ProtobufCMessage *reply)
{
    size_t start = relay->replies->len;
    size_t size = protobuf_c_message_get_packed_size(reply);
    if (start + size > MERGED_LIMIT) {
        call_finish_with_status(relay->call, STATUS_RESOURCE_EXHAUSTED,
                                "the VM's answer is too long");
    } else if (size > 0) {
        g_byte_array_set_size(relay->replies, start + size);
        protobuf_c_message_pack(reply, relay->replies->data + start);
    }
}

static void on_reply(const ProtobufCMessage *reply, void *data)
{
    Relay *relay = data;
    if (relay->type->streams_responses)
        call_send(relay->call, reply);
    else
        reply_merge(relay, reply);
    link_stream_set_paused(relay->stream, call_is_congested(relay->call));
}

static void on_replies_closed(void *data)
{
    Relay *relay = data;
    if (relay->type->closing)
        on_reply(relay->type->closing, relay);
}

static void on_call_drained(Call *call, void *data)
{
    Relay *relay = data;
    link_stream_set_paused(relay->stream, false);
}

static void on_stream_ended(const GError *error, void *data)
{
    Relay *relay = data;
    if (error || relay->type->streams_responses) {
        call_finish(relay->call, error);
        return;
    }
    g_autoptr(GError) malformed = NULL;
    void *response =
        message_unpack(relay->response_type, relay->replies->data, relay->replies->len, &malformed);
    finish_with_response(relay->call, response, malformed);
}

/* Opening */

void *relay_copy_opening(const void *opening, const char *name, GError **error)
{
    if (opening)
        return message_copy(opening);
    fail(error, TINE_ERROR_INVALID, "the first request must have `%s`", name);
    return NULL;
}

static void *field_locate(ProtobufCMessage *message, unsigned number)
{
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field(message->descriptor, number);
    return G_STRUCT_MEMBER_P(message, field->offset);
}

/* Removes the field `vm`, which only the engine needs, and returns it. Free with g_free(). */
static char *opening_take_vm(ProtobufCMessage *opening)
{
    char **field = field_locate(opening, VM_FIELD);
    char *vm = *field == protobuf_c_empty_string ? g_strdup("") : *field;
    *field = NULL;
    return vm;
}

static bool relay_find_link(BlockingCall *blocking, void *data, Task *task, GError **error)
{
    Relay *relay = data;
    relay->link = engine_link(relay->daemon->engine, relay->vm, true, task, error);
    return relay->link != NULL;
}

static void relay_open(Call *call, void *data)
{
    static const CallHandlers call_handlers = {on_request, on_requests_closed, on_call_drained,
                                               on_call_ended};
    static const LinkStreamHandlers stream_handlers = {on_reply, on_replies_closed,
                                                       on_stream_writable, on_stream_ended};
    Relay *relay = data;
    relay->call = call;
    call_set_handlers(call, &call_handlers, relay);

    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = relay->type->kind;
    *(ProtobufCMessage **)field_locate(&request.base, request.kind_case) = relay->opening;

    g_autoptr(GError) error = NULL;
    relay->stream =
        link_open(relay->link, &request, relay->response_type, &stream_handlers, relay, &error);
    if (!relay->stream) {
        call_finish(call, error);
        return;
    }
    if (request.kind_case == AGENT__REQUEST__KIND_CONNECT)
        link_stream_allow_idling(relay->stream);
    if (relay->first_input)
        on_request(call, relay->first_input, relay);
    g_clear_pointer(&relay->first_input, message_free);
}

void serve_by_relay(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    static const BlockingCallType find_link = {relay_find_link, relay_open, relay_free};
    const RelayType *type = method->relay;
    g_autoptr(GError) error = NULL;
    ProtobufCMessage *opening = type->open ? type->open(request, &error) : message_copy(request);
    if (!opening) {
        call_finish(call, error);
        return;
    }

    Relay *relay = g_new0(Relay, 1);
    relay->daemon = daemon;
    relay->type = type;
    relay->response_type = method->response_type;
    relay->vm = opening_take_vm(opening);
    relay->opening = opening;
    relay->first_input = type->first_has_input ? message_copy(request) : NULL;
    relay->replies = g_byte_array_new();
    relay->link = engine_link_if_ready(daemon->engine, relay->vm);
    if (relay->link)
        relay_open(call, relay);
    else
        blocking_call_start(daemon, call, &find_link, NULL, relay);
}
