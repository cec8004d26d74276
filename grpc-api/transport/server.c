#include "grpc-api/transport/server.h"

#include <unistd.h>

#include "grpc-api/transport/connection.h"

enum {
    CONNECTION_LIMIT = 1024, /* of remote clients, and as many of local ones */
    /* So many more are accepted, only to be told of the limit. */
    SURPLUS_CONNECTIONS = 256,
    /* On all headers of a remote client, until one of its calls is authorized. With HPACK, a few
     * bytes on the wire can stand for many. */
    UNAUTHORIZED_HEADER_LIMIT = 512 * 1024,
};

typedef struct {
    const ProtobufCMessageDescriptor *request_type;
    Requests requests;
    const CallHandlers *handlers;
    void *data;
} Route;

struct Server {
    GMainContext *context;
    GHashTable *routes; /* by path */
    GPtrArray *peers;   /* oldest first */
    const ServerHooks *hooks;
    void *hook_data;
    bool draining;
};

/* A connected client. */
typedef struct {
    Server *server;
    Connection *connection;
    bool is_remote;
    bool was_authorized;  /* for at least one call */
    GHashTable *requests; /* Call -> Request, from the call's authorization to its end */
} Peer;

typedef struct {
    char *token_name;  /* NULL for a local client */
    int64_t routed_us; /* 0 unless it is for a method that the server has */
} Request;

static void request_free(void *data)
{
    Request *request = data;
    g_free(request->token_name);
    g_free(request);
}

/* For a client that may not know gRPC, and would take HTTP's 200 for success. */
static void request_refuse(Call *call, const char *http_status, const char *text)
{
    call_finish_with_status(call, STATUS_INTERNAL, text);
    call_respond(call, http_status);
}

/* Finishes the call unless the result is STATUS_OK. */
static Status request_authorize(Peer *peer, Call *call, bool is_routed)
{
    Request *request = g_new0(Request, 1);
    request->routed_us = is_routed ? g_get_monotonic_time() : 0;
    g_hash_table_insert(peer->requests, call, request);
    if (!peer->is_remote)
        return STATUS_OK;

    const Server *server = peer->server;
    g_assert(server->hooks); /* only a server that has them takes remote peers */
    Status status = server->hooks->authorize(call_get_metadata(call, ":path") ?: "",
                                             call_get_metadata(call, "authorization"),
                                             &request->token_name, server->hook_data);
    if (status == STATUS_OK) {
        peer->was_authorized = true;
        connection_limit_headers(peer->connection, 0);
    } else {
        call_finish_with_status(call, status,
                                status == STATUS_PERMISSION_DENIED
                                    ? "that needs a full token, and this one is read-only"
                                    : "the token is missing, unknown or revoked");
    }
    return status;
}

/* Answers an HTTP GET. False if there is no such page. */
static bool request_serve_page(Peer *peer, Call *call)
{
    const Server *server = peer->server;
    Status status = request_authorize(peer, call, false);
    if (status != STATUS_OK) {
        call_respond(call, status == STATUS_UNAUTHENTICATED ? "401" : "403");
        return true;
    }
    g_autofree char *text =
        server->hooks->get_page(call_get_metadata(call, ":path"), server->hook_data);
    if (text)
        call_respond_with_text(call, "text/plain; version=0.0.4; charset=utf-8", text);
    return text != NULL;
}

static bool peer_is_over_limit(const Peer *peer)
{
    size_t older = 0;
    for (Peer **each = (Peer **)peer->server->peers->pdata; *each != peer; each++)
        older += (*each)->is_remote == peer->is_remote;
    return older >= CONNECTION_LIMIT;
}

static void request_route(Peer *peer, Call *call)
{
    Server *server = peer->server;
    const char *path = call_get_metadata(call, ":path");
    const char *encoding = call_get_metadata(call, "grpc-encoding");
    const char *timeout = call_get_metadata(call, "grpc-timeout");
    const Route *route = g_hash_table_lookup(server->routes, path);
    uint64_t timeout_ms = 0;

    if (request_authorize(peer, call, route != NULL) != STATUS_OK)
        return;
    if (server->draining) { /* the GOAWAY that is on its way says that this call did nothing */
        call_fail(call, TINE_ERROR_UNAVAILABLE, "the server is stopping");
    } else if (peer_is_over_limit(peer)) {
        call_fail(call, TINE_ERROR_EXHAUSTED,
                  "the engine is at its limit of %d connections; close some", CONNECTION_LIMIT);
    } else if (call_is_over_limit(call)) {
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
        call_expect(call, route->request_type, route->requests == REQUESTS_ONE);
        call_set_handlers(call, route->handlers, route->data);
        if (timeout)
            call_set_deadline(call, timeout_ms);
    }
}

static void on_headers_arrived(Call *call, void *owner)
{
    Peer *peer = owner;
    const char *method = call_get_metadata(call, ":method");
    if (g_strcmp0(method, "GET") == 0 && peer->server->hooks && request_serve_page(peer, call))
        return;
    if (g_strcmp0(method, "POST") != 0)
        request_refuse(call, "405", "a gRPC request is a POST");
    else if (!call_speaks_grpc(call))
        request_refuse(call, "415", "the content-type must be " CONTENT_TYPE);
    else
        request_route(peer, call);
}

static void on_call_ended(Call *call, Status status, void *owner)
{
    Peer *peer = owner;
    const Server *server = peer->server;
    const Request *request = g_hash_table_lookup(peer->requests, call);
    if (server->hooks && request && request->routed_us)
        server->hooks->call_ended(call_get_metadata(call, ":path"), status,
                                  g_get_monotonic_time() - request->routed_us, server->hook_data);
    g_hash_table_remove(peer->requests, call);
}

static void on_connection_finished(void *owner)
{
    Peer *peer = owner;
    g_ptr_array_remove(peer->server->peers, peer);
}

static void peer_free(void *data)
{
    Peer *peer = data;
    g_autoptr(GError) error = NULL;
    fail(&error, TINE_ERROR_UNAVAILABLE, "the server has stopped");
    connection_free(peer->connection, error);
    g_hash_table_unref(peer->requests);
    g_free(peer);
}

Server *server_new(GMainContext *context)
{
    Server *server = g_new0(Server, 1);
    server->context = context;
    server->routes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    server->peers = g_ptr_array_new_with_free_func(peer_free);
    return server;
}

void server_free(Server *server)
{
    g_ptr_array_unref(server->peers);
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

/* At the limit, the oldest remote client that has shown no token is dropped, so that such clients
 * cannot keep the others out. */
static bool make_room(Server *server, bool for_remote)
{
    size_t count = 0;
    Peer *unauthorized = NULL;
    for (unsigned i = server->peers->len; i-- > 0;) {
        Peer *peer = server->peers->pdata[i];
        count += peer->is_remote == for_remote;
        if (for_remote && peer->is_remote && !peer->was_authorized)
            unauthorized = peer;
    }
    if (count >= CONNECTION_LIMIT && unauthorized)
        count -= g_ptr_array_remove(server->peers, unauthorized);
    return count < CONNECTION_LIMIT + SURPLUS_CONNECTIONS;
}

static void peer_add(Server *server, int fd, bool is_remote)
{
    static const Role role = {
        .is_server = true,
        .headers_arrived = on_headers_arrived,
        .call_ended = on_call_ended,
        .finished = on_connection_finished,
    };
    if (!make_room(server, is_remote)) {
        g_message("refused a client: %d are connected already", CONNECTION_LIMIT);
        close(fd);
        return;
    }
    Peer *peer = g_new(Peer, 1);
    *peer = (Peer){
        .server = server,
        .connection = connection_new(fd, server->context, &role, peer),
        .is_remote = is_remote,
        .requests = g_hash_table_new_full(NULL, NULL, NULL, request_free),
    };
    if (is_remote)
        connection_limit_headers(peer->connection, UNAUTHORIZED_HEADER_LIMIT);
    g_ptr_array_add(server->peers, peer);
}

void server_add_local(Server *server, int fd)
{
    peer_add(server, fd, false);
}

void server_add_remote(Server *server, int fd)
{
    peer_add(server, fd, true);
}

static void request_end_if_revoked(void *call, void *request, void *token_name)
{
    if (g_strcmp0(((Request *)request)->token_name, token_name) == 0)
        call_finish_with_status(call, STATUS_UNAUTHENTICATED, "the token was revoked");
}

void server_revoke_token(Server *server, const char *token_name)
{
    for (unsigned i = 0; i < server->peers->len; i++) {
        Peer *peer = server->peers->pdata[i];
        g_hash_table_foreach(peer->requests, request_end_if_revoked, (char *)token_name);
    }
}

void server_drain(Server *server)
{
    server->draining = true;
    for (unsigned i = 0; i < server->peers->len; i++)
        connection_drain(((Peer *)server->peers->pdata[i])->connection);
}

void server_finish_all(Server *server, const GError *error)
{
    for (unsigned i = 0; i < server->peers->len; i++)
        connection_finish_calls(((Peer *)server->peers->pdata[i])->connection, error);
}

bool server_has_connections(Server *server)
{
    return server->peers->len > 0;
}
