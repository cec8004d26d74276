/* tine.v1.Processes */
#include "grpc-api/proto/tine/v1/processes.pb-c.h"
#include "grpc-api/server/calls/relay.h"
#include "grpc-api/server/services/services.h"

static bool input_send(LinkStream *stream, const Tine__V1__Input *input, GError **error)
{
    if (!input)
        return fail(error, TINE_ERROR_INVALID, "each request after the first must have `input`");
    Tine__V1__Input piece = *input;
    if (input->input_case == TINE__V1__INPUT__INPUT_STDIN)
        relay_send_bytes(stream, &piece.base, &piece.stdin, input->stdin);
    else
        link_stream_send(stream, &input->base);
    return true;
}

static void *exec_open(const void *message, GError **error)
{
    const Tine__V1__ExecRequest *request = message;
    bool has_start = request->request_case == TINE__V1__EXEC_REQUEST__REQUEST_START;
    return relay_copy_opening(has_start ? request->start : NULL, "start", error);
}

static bool exec_send(LinkStream *stream, const void *message, GError **error)
{
    const Tine__V1__ExecRequest *request = message;
    bool has_input = request->request_case == TINE__V1__EXEC_REQUEST__REQUEST_INPUT;
    return input_send(stream, has_input ? request->input : NULL, error);
}

static void *attach_open(const void *message, GError **error)
{
    const Tine__V1__AttachRequest *request = message;
    bool has_attach = request->request_case == TINE__V1__ATTACH_REQUEST__REQUEST_ATTACH;
    return relay_copy_opening(has_attach ? request->attach : NULL, "attach", error);
}

static bool attach_send(LinkStream *stream, const void *message, GError **error)
{
    const Tine__V1__AttachRequest *request = message;
    bool has_input = request->request_case == TINE__V1__ATTACH_REQUEST__REQUEST_INPUT;
    return input_send(stream, has_input ? request->input : NULL, error);
}

static const RelayType exec = {
    .kind = AGENT__REQUEST__KIND_EXEC,
    .streams_responses = true,
    .open = exec_open,
    .send = exec_send,
};

static const RelayType attach = {
    .kind = AGENT__REQUEST__KIND_ATTACH,
    .streams_responses = true,
    .open = attach_open,
    .send = attach_send,
};

static const RelayType list = {.kind = AGENT__REQUEST__KIND_LIST_PROCESSES};

static const RelayType await_exit = {.kind = AGENT__REQUEST__KIND_WAIT};

static const RelayType send_signal = {.kind = AGENT__REQUEST__KIND_KILL};

static const Method methods[] = {
    {"Exec", serve_by_relay, REQUESTS_STREAM, .relay = &exec},
    {"Attach", serve_by_relay, REQUESTS_STREAM, .relay = &attach},
    {"List", serve_by_relay, .relay = &list},
    {"Wait", serve_by_relay, .relay = &await_exit},
    {"Kill", serve_by_relay, .relay = &send_signal},
    {0},
};

const Service processes_service = {&tine__v1__processes__descriptor, methods};
