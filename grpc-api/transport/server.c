#include "grpc-api/transport/server.h"

#include <unistd.h>

#include "grpc-api/transport/connection.h"

enum {
    CONNECTION_LIMIT = 1024, /* of strangers, and as many of others */
    /* So many more are accepted, only to be told of the limit. */
    SURPLUS_CONNECTIONS = 256,
};

typedef struct {
    const ProtobufCMessageDescriptor *request_type;
    Requests requests;
    const CallHandlers *handlers;
    void *data;
} Route;

struct Server {
    GMainContext *context;
    GHashTable *routes;     /* by path */
    GPtrArray *connections; /* oldest first */
    const ServerHooks *hooks;
    void *hook_data;
    bool draining;
};

void server_hand_over(Call *call, const CallHandlers *handlers, void *data)
{
    call->handlers = handlers;
    call->data = data;
}

void server_finish_with_status(Call *call, Status status, const char *text)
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

void server_finish(Call *call, const GError *error)
{
    server_finish_with_status(call, status_from_error(error), error ? error->message : "");
}

static void response_submit(Call *call, const char *http_status)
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

static void send_headers(Call *call)
{
    if (call->output.size > 0 || call->output_closed)
        response_submit(call, "200");
}

/* For a client that may not know gRPC, and would take HTTP's 200 for success. */
static void request_refuse(Call *call, const char *http_status, const char *text)
{
    server_finish_with_status(call, STATUS_INTERNAL, text);
    response_submit(call, http_status);
}

static bool connection_is_surplus(const Server *server, const Connection *connection)
{
    size_t older = 0;
    for (Connection **each = (Connection **)server->connections->pdata; *each != connection; each++)
        older += (*each)->is_stranger == connection->is_stranger;
    return older >= CONNECTION_LIMIT;
}

/* Finishes a call that it does not admit. */
static bool request_admit(Call *call)
{
    Connection *connection = call->connection;
    const Server *server = connection->owner;
    if (!connection->is_stranger)
        return true;
    Status status = server->hooks->admit(call_get_metadata(call, ":path") ?: "",
                                         call_get_metadata(call, "authorization"),
                                         &call->token_name, server->hook_data);
    connection->was_admitted |= status == STATUS_OK;
    if (status != STATUS_OK)
        server_finish_with_status(call, status,
                                  status == STATUS_PERMISSION_DENIED
                                      ? "that needs a full token, and this one is read-only"
                                      : "the token is missing, unknown or revoked");
    return status == STATUS_OK;
}

/* False if there is no such page. */
static bool page_serve(Call *call)
{
    const Server *server = call->connection->owner;
    if (!request_admit(call)) {
        response_submit(call, call->status == STATUS_UNAUTHENTICATED ? "401" : "403");
        return true;
    }
    g_autofree char *text =
        server->hooks->render(call_get_metadata(call, ":path"), server->hook_data);
    if (!text)
        return false;
    call_add_header(call, ":status", "200");
    call_add_header(call, "content-type", "text/plain; version=0.0.4; charset=utf-8");
    byte_queue_append(&call->output, text, strlen(text));
    call_end(call, NULL);
    call_submit(call, false);
    return true;
}

static void request_route(Call *call)
{
    Server *server = call->connection->owner;
    const char *path = call_get_metadata(call, ":path");
    const char *encoding = call_get_metadata(call, "grpc-encoding");
    const char *timeout = call_get_metadata(call, "grpc-timeout");
    const Route *route = g_hash_table_lookup(server->routes, path);
    uint64_t timeout_ms = 0;

    call->routed_us = route ? g_get_monotonic_time() : 0;
    if (!request_admit(call))
        return;
    if (server->draining) { /* the GOAWAY that is on its way says that this call did nothing */
        call_fail(call, TINE_ERROR_UNAVAILABLE, "the server is stopping");
    } else if (connection_is_surplus(server, call->connection)) {
        call_fail(call, TINE_ERROR_EXHAUSTED,
                  "the engine is at its limit of %d connections; close some", CONNECTION_LIMIT);
    } else if (call->is_surplus) {
        call_fail(call, TINE_ERROR_EXHAUSTED,
                  "this connection is at its limit of %d calls; end some, or open another",
                  CONNECTION_CALL_LIMIT);
    } else if (!route) {
        call_fail(call, TINE_ERROR_UNSUPPORTED, "there is no method %s", path);
    } else if (encoding && !g_str_equal(encoding, "identity")) {
        call_fail(call, TINE_ERROR_UNSUPPORTED, "compression with %s is not supported", encoding);
    } else if (timeout && !timeout_decode(timeout, &timeout_ms)) {
        call_fail(call, TINE_ERROR_FAILED, "'%s' is not a grpc-timeout", timeout);
    } else if (timeout && timeout_ms == 0) {
        call_fail(call, TINE_ERROR_TIMEOUT, "the call's deadline had passed when it arrived");
    } else {
        call->input_type = route->request_type;
        call->takes_one = route->requests == REQUESTS_ONE;
        server_hand_over(call, route->handlers, route->data);
        if (timeout)
            call_set_deadline(call, timeout_ms);
    }
}

static void headers_arrived(Call *call)
{
    const Server *server = call->connection->owner;
    const char *method = call_get_metadata(call, ":method");
    if (g_strcmp0(method, "GET") == 0 && server->hooks && page_serve(call))
        return;
    if (g_strcmp0(method, "POST") != 0)
        request_refuse(call, "405", "a gRPC request is a POST");
    else if (!call_speaks_grpc(call))
        request_refuse(call, "415", "the content-type must be " CONTENT_TYPE);
    else
        request_route(call);
}

static void input_ended(Call *call)
{
    g_autoptr(ProtobufCMessage) request = g_steal_pointer(&call->held);
    if (request)
        call_deliver(call, request);
    else if (call->takes_one)
        call_fail(call, TINE_ERROR_UNSUPPORTED, "expected one message, and got none");
    else if (call->handlers->input_closed)
        call->handlers->input_closed(call, call->data);
}

static void call_ended(Call *call)
{
    const Server *server = call->connection->owner;
    if (server->hooks && call->routed_us)
        server->hooks->observe(call_get_metadata(call, ":path"), call->status,
                               g_get_monotonic_time() - call->routed_us, server->hook_data);
}

static void connection_finished(Connection *connection)
{
    Server *server = connection->owner;
    g_ptr_array_remove(server->connections, connection);
}

static void connection_drop(void *connection)
{
    g_autoptr(GError) error = NULL;
    fail(&error, TINE_ERROR_UNAVAILABLE, "the server has stopped");
    connection_free(connection, error);
}

static const Side server_side = {
    .is_server = true,
    .message_limit = CALL_REQUEST_LIMIT,
    .send_headers = send_headers,
    .headers_arrived = headers_arrived,
    .input_ended = input_ended,
    .fail = server_finish,
    .ended = call_ended,
    .finished = connection_finished,
};

Server *server_new(GMainContext *context)
{
    Server *server = g_new0(Server, 1);
    server->context = context;
    server->routes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    server->connections = g_ptr_array_new_with_free_func(connection_drop);
    return server;
}

void server_free(Server *server)
{
    g_ptr_array_unref(server->connections);
    g_hash_table_unref(server->routes);
    g_free(server);
}

void server_route(Server *server, const ProtobufCServiceDescriptor *service, const char *method,
                  Requests requests, const CallHandlers *handlers, void *data)
{
    Route route = {method_find(service, method)->input, requests, handlers, data};
    g_hash_table_insert(server->routes, method_path(service, method),
                        g_memdup2(&route, sizeof route));
}

void server_set_hooks(Server *server, const ServerHooks *hooks, void *data)
{
    server->hooks = hooks;
    server->hook_data = data;
}

/* A stranger that has shown no token gives way, so that such keep nobody out. */
static bool make_room(Server *server, bool for_stranger)
{
    size_t count = 0;
    Connection *idler = NULL;
    for (unsigned i = server->connections->len; i-- > 0;) {
        Connection *connection = server->connections->pdata[i];
        count += connection->is_stranger == for_stranger;
        if (for_stranger && connection->is_stranger && !connection->was_admitted)
            idler = connection;
    }
    if (count >= CONNECTION_LIMIT && idler)
        count -= g_ptr_array_remove(server->connections, idler);
    return count < CONNECTION_LIMIT + SURPLUS_CONNECTIONS;
}

static void adopt(Server *server, int fd, bool is_stranger)
{
    if (!make_room(server, is_stranger)) {
        g_message("refused a client: %d are connected already", CONNECTION_LIMIT);
        close(fd);
        return;
    }
    Connection *connection = connection_new(fd, server->context, &server_side, server);
    connection->is_stranger = is_stranger;
    g_ptr_array_add(server->connections, connection);
}

void server_adopt(Server *server, int fd)
{
    adopt(server, fd, false);
}

void server_adopt_stranger(Server *server, int fd)
{
    adopt(server, fd, true);
}

void server_dismiss(Server *server, const char *token_name)
{
    for (unsigned i = 0; i < server->connections->len; i++) {
        Connection *connection = server->connections->pdata[i];
        for (GList *link = connection->calls.head; link; link = link->next)
            if (g_strcmp0(((Call *)link->data)->token_name, token_name) == 0)
                server_finish_with_status(link->data, STATUS_UNAUTHENTICATED,
                                          "the token was revoked");
    }
}

void server_drain(Server *server)
{
    server->draining = true;
    for (unsigned i = 0; i < server->connections->len; i++) {
        Connection *connection = server->connections->pdata[i];
        nghttp2_submit_goaway(connection->session, NGHTTP2_FLAG_NONE,
                              nghttp2_session_get_last_proc_stream_id(connection->session),
                              NGHTTP2_NO_ERROR, NULL, 0);
        carrier_wake(connection->carrier);
    }
}

void server_finish_all(Server *server, const GError *error)
{
    for (unsigned i = 0; i < server->connections->len; i++) {
        Connection *connection = server->connections->pdata[i];
        for (GList *link = connection->calls.head; link; link = link->next)
            server_finish(link->data, error);
    }
}

bool server_has_connections(Server *server)
{
    return server->connections->len > 0;
}
