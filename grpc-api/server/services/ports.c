/* tine.v1.Ports */
#include "engine/network/forward/forward.h"
#include "grpc-api/server/calls/convert.h"
#include "grpc-api/server/calls/relay.h"
#include "grpc-api/server/services/services.h"

static void *add_forward(Engine *engine, const void *message, Task *task, GError **error)
{
    const Tine__V1__AddForwardRequest *request = message;
    ForwardOptions options = {.port = request->port};
    if (request->place_case == TINE__V1__ADD_FORWARD_REQUEST__PLACE_LISTEN)
        options.listen = request->listen;
    if (request->place_case == TINE__V1__ADD_FORWARD_REQUEST__PLACE_UNIX_SOCKET)
        options.unix_socket = request->unix_socket;

    const Record__Forward *forward;
    g_autoptr(Entry) vm = engine_add_forward(engine, request->vm, &options, &forward, task, error);
    return vm ? forward_to_api(forward) : NULL;
}

static void *remove_forward(Engine *engine, const void *message, Task *task, GError **error)
{
    const Tine__V1__RemoveForwardRequest *request = message;
    if (!engine_remove_forward(engine, request->vm, request->port, task, error))
        return NULL;
    return message_new(&tine__v1__remove_forward_response__descriptor);
}

static void *connect_open(const void *message, GError **error)
{
    Tine__V1__ConnectRequest opening = *(const Tine__V1__ConnectRequest *)message;
    opening.data.len = 0;
    return forward_check_port(opening.port, error) ? message_copy(&opening.base) : NULL;
}

static bool connect_send(LinkStream *stream, const void *message, GError **error)
{
    const Tine__V1__ConnectRequest *request = message;
    Agent__Data piece = AGENT__DATA__INIT;
    relay_send_bytes(stream, &piece.base, &piece.data, request->data);
    return true;
}

static const Tine__V1__ConnectResponse end_of_file = {
    .base = PROTOBUF_C_MESSAGE_INIT(&tine__v1__connect_response__descriptor),
    .eof = true,
};

static const RelayType connection = {
    .kind = AGENT__REQUEST__KIND_CONNECT,
    .streams_responses = true,
    .open = connect_open,
    .send = connect_send,
    .first_has_input = true,
    .closing = &end_of_file.base,
};

static const Method methods[] = {
    {"AddForward", serve_on_worker, .answer = add_forward},
    {"RemoveForward", serve_on_worker, .answer = remove_forward},
    {"Connect", serve_by_relay, REQUESTS_STREAM, .relay = &connection},
    {0},
};

const Service ports_service = {&tine__v1__ports__descriptor, methods};
