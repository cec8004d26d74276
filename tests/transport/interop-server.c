/* interop-server SOCKET: serves interop.proto, and prints a line once it listens. After SIGTERM it
 * exits when the last call is over. */
#include <glib-unix.h>
#include <stdio.h>

#include "engine/host/io/listener.h"
#include "grpc-api/transport/server.h"
#include "snapshot/memory/unix-socket.h"
#include "tests/transport/interop.pb-c.h"

#define ECHO_HEADER "x-grpc-test-echo-initial"
#define ECHO_TRAILER "x-grpc-test-echo-trailing-bin"

typedef struct {
    GQueue sizes; /* of the responses that are still owed */
    bool input_closed;
    int32_t received_bytes;
} Stream;

static Grpc__Testing__Observation observation = GRPC__TESTING__OBSERVATION__INIT;

static void metadata_echo(Call *call)
{
    if (call_get_metadata(call, ECHO_HEADER))
        call_add_header(call, ECHO_HEADER, call_get_metadata(call, ECHO_HEADER));
    if (call_get_metadata(call, ECHO_TRAILER))
        call_add_trailer(call, ECHO_TRAILER, call_get_metadata(call, ECHO_TRAILER));
}

static void status_echo(Call *call, const Grpc__Testing__EchoStatus *status)
{
    if (status)
        call_finish_with_status(call, (Status)status->code, status->message);
}

static void zeros_send(Call *call, size_t size)
{
    g_autofree uint8_t *zeros = g_malloc0(size);
    Grpc__Testing__Payload payload = GRPC__TESTING__PAYLOAD__INIT;
    payload.body = (ProtobufCBinaryData){.len = size, .data = zeros};
    Grpc__Testing__Response response = GRPC__TESTING__RESPONSE__INIT;
    response.payload = &payload;
    call_send(call, &response.base);
}

static void on_empty(Call *call, const ProtobufCMessage *message, void *data)
{
    call_send(call, data ? data : message);
    call_finish(call, NULL);
}

static void on_unary(Call *call, const ProtobufCMessage *message, void *data)
{
    const Grpc__Testing__SimpleRequest *request = (const void *)message;
    metadata_echo(call);
    status_echo(call, request->response_status);
    zeros_send(call, request->response_size);
    call_finish(call, NULL);
}

static void stream_advance(Call *call, void *data)
{
    Stream *stream = data;
    while (stream->sizes.length > 0 && !call_is_congested(call)) {
        size_t size = GPOINTER_TO_SIZE(g_queue_pop_head(&stream->sizes));
        zeros_send(call, size);
        observation.sent_bytes += size;
    }
    call_set_paused(call, stream->sizes.length > 0);
    if (stream->sizes.length == 0 && stream->input_closed)
        call_finish(call, NULL);
}

static void on_duplex_request(Call *call, const ProtobufCMessage *message, void *data)
{
    const Grpc__Testing__StreamingRequest *request = (const void *)message;
    Stream *stream = data;
    status_echo(call, request->response_status);
    for (size_t i = 0; i < request->n_response_parameters; i++)
        g_queue_push_tail(&stream->sizes, GINT_TO_POINTER(request->response_parameters[i]->size));
    stream_advance(call, stream);
}

static void on_duplex_closed(Call *call, void *data)
{
    Stream *stream = data;
    stream->input_closed = true;
    stream_advance(call, stream);
}

static void on_output_request(Call *call, const ProtobufCMessage *message, void *data)
{
    on_duplex_request(call, message, data);
    on_duplex_closed(call, data);
}

static void on_input_request(Call *call, const ProtobufCMessage *message, void *data)
{
    const Grpc__Testing__Response *request = (const void *)message;
    Stream *stream = data;
    stream->received_bytes += request->payload ? (int32_t)request->payload->body.len : 0;
}

static void on_input_closed(Call *call, void *data)
{
    Stream *stream = data;
    Grpc__Testing__Total total = GRPC__TESTING__TOTAL__INIT;
    total.aggregated_payload_size = stream->received_bytes;
    on_empty(call, &total.base, NULL);
}

static void on_stream_ended(Call *call, const GError *error, void *data)
{
    Stream *stream = data;
    observation.active--;
    observation.cancelled += g_error_matches(error, TINE_ERROR, TINE_ERROR_CANCELLED);
    observation.timed_out += g_error_matches(error, TINE_ERROR, TINE_ERROR_TIMEOUT);
    g_queue_clear(&stream->sizes);
    g_free(stream);
}

static Stream *stream_begin(Call *call, const CallHandlers *handlers)
{
    Stream *stream = g_new0(Stream, 1);
    observation.active++;
    metadata_echo(call);
    call_set_handlers(call, handlers, stream);
    return stream;
}

static void on_first_request(Call *call, const ProtobufCMessage *message, void *data)
{
    const CallHandlers *handlers = data;
    handlers->received(call, message, stream_begin(call, handlers));
}

static void on_no_request(Call *call, void *data)
{
    const CallHandlers *handlers = data;
    handlers->input_closed(call, stream_begin(call, handlers));
}

static void routes_add(Server *server)
{
    static const CallHandlers empty = {.received = on_empty};
    static const CallHandlers unary = {.received = on_unary};
    static const CallHandlers first = {.received = on_first_request, .input_closed = on_no_request};
    static CallHandlers output = {on_output_request, NULL, stream_advance, on_stream_ended};
    static CallHandlers input = {on_input_request, on_input_closed, NULL, on_stream_ended};
    static CallHandlers duplex = {on_duplex_request, on_duplex_closed, stream_advance,
                                  on_stream_ended};
    const ProtobufCServiceDescriptor *service = &grpc__testing__test_service__descriptor;
    server_route(server, service, "EmptyCall", REQUESTS_ONE, &empty, NULL);
    server_route(server, service, "Observe", REQUESTS_ONE, &empty, &observation);
    server_route(server, service, "UnaryCall", REQUESTS_ONE, &unary, NULL);
    server_route(server, service, "StreamingOutputCall", REQUESTS_ONE, &first, &output);
    server_route(server, service, "StreamingInputCall", REQUESTS_STREAM, &first, &input);
    server_route(server, service, "FullDuplexCall", REQUESTS_STREAM, &first, &duplex);
}

static void on_accepted(int fd, void *server)
{
    server_add_local(server, fd);
}

static gboolean on_signal(void *stopping)
{
    *(bool *)stopping = true;
    return G_SOURCE_CONTINUE;
}

int main(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;
    g_assert(argc == 2);
    int fd = unix_socket_listen(argv[1], 0600, &error);
    g_assert_no_error(error);

    g_autoptr(Server) server = server_new(NULL);
    routes_add(server);
    Listener *listener = listener_new(fd, NULL, on_accepted, server);
    bool stopping = false;
    g_unix_signal_add(SIGTERM, on_signal, &stopping);
    puts("ready");
    fflush(stdout);

    while (!stopping)
        g_main_context_iteration(NULL, TRUE);
    listener_free(listener);
    server_drain(server);
    while (server_has_connections(server))
        g_main_context_iteration(NULL, TRUE);
    return 0;
}
