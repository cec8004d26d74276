/* interop-client SOCKET TIMEOUT_MS unary|duplex|cancel: makes one call of interop.proto.
 *
 * `unary` reads a packed request from stdin, and prints the response's payload. `duplex` sends
 * stdin in payloads, and prints those that come back; `cancel` gives up after the first. A failure
 * is printed on stderr, and its status is the exit status. */
#include <glib-unix.h>
#include <stdio.h>

#include "grpc-api/transport/client.h"
#include "grpc-api/transport/status.h"
#include "snapshot/memory/unix-socket.h"
#include "tests/transport/interop.pb-c.h"

static const ProtobufCServiceDescriptor *const service = &grpc__testing__test_service__descriptor;

typedef struct {
    Call *call; /* NULL once it has ended */
    bool cancels;
    unsigned stdin_watch;
    bool stdin_ended;
    GError **error;
} Duplex;

static void payload_print(const ProtobufCMessage *message)
{
    const Grpc__Testing__Payload *payload = ((const Grpc__Testing__Response *)message)->payload;
    if (payload && payload->body.len > 0)
        fwrite(payload->body.data, 1, payload->body.len, stdout);
    fflush(stdout);
}

static void unary_run(Client *client, uint64_t timeout_ms, GError **error)
{
    g_autofree char *packed = NULL;
    size_t size;
    if (!g_file_get_contents("/dev/stdin", &packed, &size, error))
        return;
    g_autoptr(ProtobufCMessage) request =
        message_unpack(&grpc__testing__simple_request__descriptor, (uint8_t *)packed, size, NULL);
    g_autoptr(ProtobufCMessage) response =
        client_call(client, service, "UnaryCall", request, timeout_ms, error);
    if (response)
        payload_print(response);
}

static gboolean on_stdin(int fd, GIOCondition condition, void *data)
{
    Duplex *duplex = data;
    uint8_t bytes[64 * 1024];
    ssize_t size = read(fd, bytes, sizeof bytes);
    duplex->stdin_ended = size <= 0;
    if (duplex->stdin_ended) {
        client_close_input(duplex->call);
    } else {
        Grpc__Testing__Payload payload = GRPC__TESTING__PAYLOAD__INIT;
        payload.body = (ProtobufCBinaryData){.len = size, .data = bytes};
        Grpc__Testing__StreamingRequest request = GRPC__TESTING__STREAMING_REQUEST__INIT;
        request.payload = &payload;
        call_send(duplex->call, &request.base);
    }
    if (call_is_congested(duplex->call))
        g_clear_handle_id(&duplex->stdin_watch, g_source_remove);
    return G_SOURCE_CONTINUE;
}

static void on_drained(Call *call, void *data)
{
    Duplex *duplex = data;
    if (!duplex->stdin_ended && !duplex->stdin_watch)
        duplex->stdin_watch = g_unix_fd_add(STDIN_FILENO, G_IO_IN, on_stdin, duplex);
}

static void on_received(Call *call, const ProtobufCMessage *message, void *data)
{
    Duplex *duplex = data;
    payload_print(message);
    if (duplex->cancels)
        call_cancel(call);
}

static void on_ended(Call *call, const GError *error, void *data)
{
    Duplex *duplex = data;
    duplex->call = NULL;
    g_clear_handle_id(&duplex->stdin_watch, g_source_remove);
    if (error)
        g_propagate_error(duplex->error, g_error_copy(error));
    else if (call_get_metadata(call, "x-echo"))
        fputs(call_get_metadata(call, "x-echo"), stderr);
}

static void duplex_run(Client *client, uint64_t timeout_ms, bool cancels, GError **error)
{
    static const CallHandlers handlers = {on_received, NULL, on_drained, on_ended};
    Duplex duplex = {.cancels = cancels, .error = error};
    duplex.call = client_start(client, service, "FullDuplexCall", timeout_ms, &handlers, &duplex);
    call_add_header(duplex.call, "x-echo", "from the client");
    on_drained(duplex.call, &duplex);
    while (duplex.call)
        g_main_context_iteration(NULL, TRUE);
}

int main(int argc, char **argv)
{
    g_autoptr(GError) error = NULL;
    g_assert(argc == 4);
    int fd = unix_socket_connect(argv[1], &error);
    g_assert_no_error(error);

    g_autoptr(Client) client = client_new(fd, NULL);
    uint64_t timeout_ms = g_ascii_strtoull(argv[2], NULL, 10);
    if (g_str_equal(argv[3], "unary"))
        unary_run(client, timeout_ms, &error);
    else
        duplex_run(client, timeout_ms, g_str_equal(argv[3], "cancel"), &error);
    if (error)
        fputs(error->message, stderr);
    return (int)status_from_error(error);
}
