#include "grpc-api/transport/client.h"

#include <nghttp2/nghttp2.h>

#include "grpc-api/transport/connection.h"

struct Client {
    Connection *connection;
    GMainContext *context;
    char *authorization;
};

static void on_headers_arrived(Call *call, void *client)
{
    const char *http_status = call_get_metadata(call, ":status");
    if (call_get_metadata(call, "grpc-status"))
        return;
    if (g_strcmp0(http_status, "200") != 0 || !call_speaks_grpc(call))
        call_fail(call, TINE_ERROR_UNAVAILABLE, "the server's answer is not gRPC (HTTP status %s)",
                  http_status);
}

static bool reset_explain(uint32_t reset_code, GError **error)
{
    switch (reset_code) {
    case NGHTTP2_NO_ERROR:
        return fail(error, TINE_ERROR_FAILED, "the server ended the call without a status");
    case NGHTTP2_CONNECT_ERROR:
        return fail(error, TINE_ERROR_UNAVAILABLE, "the connection to the server was lost");
    case NGHTTP2_REFUSED_STREAM:
        return fail(error, TINE_ERROR_UNAVAILABLE, "the server is taking no more calls");
    case NGHTTP2_CANCEL:
        return fail(error, TINE_ERROR_CANCELLED, "the server cancelled the call");
    default:
        return fail(error, TINE_ERROR_FAILED, "the call was reset with HTTP/2's %s",
                    nghttp2_http2_strerror(reset_code));
    }
}

static bool outcome_check(Call *call, uint32_t reset_code, GError **error)
{
    const char *code = call_get_metadata(call, "grpc-status");
    if (!code)
        return reset_explain(reset_code, error);

    uint64_t status;
    if (!g_ascii_string_to_unsigned(code, 10, 0, INT_MAX, &status, NULL))
        return fail(error, TINE_ERROR_FAILED, "the server's grpc-status is not a number");
    const char *encoded = call_get_metadata(call, "grpc-message");
    g_autofree char *text = status_text_decode(encoded ? encoded : "");
    return status_check((Status)status, text, error);
}

static void on_response_ended(Call *call, uint32_t reset_code)
{
    g_autoptr(GError) error = NULL;
    outcome_check(call, reset_code, &error);
    call_abort(call, error);
}

Client *client_new(int fd, GMainContext *context)
{
    static const Role role = {.headers_arrived = on_headers_arrived,
                              .response_ended = on_response_ended};
    Client *client = g_new0(Client, 1);
    client->context = context;
    client->connection = connection_new(fd, context, &role, client);
    return client;
}

void client_free(Client *client)
{
    g_autoptr(GError) error = NULL;
    fail(&error, TINE_ERROR_CANCELLED, "the connection was closed");
    connection_free(client->connection, error);
    g_free(client->authorization);
    g_free(client);
}

void client_set_token(Client *client, const char *token)
{
    g_free(client->authorization);
    client->authorization = g_strconcat("Bearer ", token, NULL);
}

Call *client_start(Client *client, const ProtobufCServiceDescriptor *service, const char *method,
                   uint64_t timeout_ms, const CallHandlers *handlers, void *data)
{
    Call *call = connection_start_call(client->connection);
    call_expect(call, method_find(service, method)->output, false);
    call_set_handlers(call, handlers, data);

    g_autofree char *path = method_path(service, method);
    call_add_header(call, ":method", "POST");
    call_add_header(call, ":scheme", client->authorization ? "https" : "http");
    call_add_header(call, ":authority", "localhost");
    call_add_header(call, ":path", path);
    call_add_header(call, "te", "trailers");
    call_add_header(call, "content-type", CONTENT_TYPE);
    if (client->authorization)
        call_add_header(call, "authorization", client->authorization);
    if (timeout_ms > 0) {
        g_autofree char *timeout = timeout_encode(timeout_ms);
        call_add_header(call, "grpc-timeout", timeout);
        call_set_deadline(call, timeout_ms);
    }
    return call;
}

void client_close_input(Call *call)
{
    call_close_output(call);
}

typedef struct {
    ProtobufCMessage *response;
    GError *error;
    bool ended;
} Unary;

static void unary_ended(Call *call, const GError *error, void *data)
{
    Unary *unary = data;
    unary->ended = true;
    if (error) {
        unary->error = g_error_copy(error);
        return;
    }
    unary->response = call_take_response(call);
    if (!unary->response)
        fail(&unary->error, TINE_ERROR_FAILED, "the server sent no response");
}

ProtobufCMessage *client_call(Client *client, const ProtobufCServiceDescriptor *service,
                              const char *method, const ProtobufCMessage *request,
                              uint64_t timeout_ms, GError **error)
{
    static const CallHandlers handlers = {.ended = unary_ended};
    Unary unary = {0};
    Call *call = client_start(client, service, method, timeout_ms, &handlers, &unary);
    call_expect(call, method_find(service, method)->output, true);
    call_send(call, request);
    client_close_input(call);
    while (!unary.ended)
        g_main_context_iteration(client->context, TRUE);
    if (unary.error)
        g_propagate_error(error, unary.error);
    return unary.response;
}
