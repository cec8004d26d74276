/* The server end of gRPC connections. It runs on a GMainContext, and only that context's thread
 * may call. Whoever listens decides who may connect; a call that is malformed, too large or for an
 * unknown method is answered here. docs/api.md lists the limits. */
#pragma once

#include "grpc-api/transport/call.h"

typedef struct Server Server;

/* Generated descriptors do not say which methods take a stream. */
typedef enum {
    REQUESTS_ONE, /* `received` runs once, and `input_closed` does not */
    REQUESTS_STREAM,
} Requests;

Server *server_new(GMainContext *context);

/* Hangs up. Calls still under way get `ended` from in here. Not to be called from a handler. */
void server_free(Server *server);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Server, server_free)

/* Calls of the method begin with these handlers, which must outlive the server. */
void server_route(Server *server, const ProtobufCServiceDescriptor *service, const char *method,
                  Requests requests, const CallHandlers *handlers, void *data);

typedef struct {
    /* For each call of a remote client. `authorization` is the header, or NULL. Sets `*token_name`,
     * which the server frees, and returns STATUS_OK, STATUS_UNAUTHENTICATED or
     * STATUS_PERMISSION_DENIED. */
    Status (*authorize)(const char *path, const char *authorization, char **token_name, void *data);
    /* A call of one of the routed methods has ended. */
    void (*call_ended)(const char *path, Status status, uint64_t duration_us, void *data);
    /* Plain text for an HTTP GET, which the server frees, or NULL if there is no such page. */
    char *(*get_page)(const char *path, void *data);
} ServerHooks;

/* Before the first remote client. `hooks` must outlive the server. */
void server_set_hooks(Server *server, const ServerHooks *hooks, void *data);

/* These take over `fd`, a connected socket, and serve it. A local client is trusted, and each call
 * of a remote one must pass `authorize`. */
void server_add_local(Server *server, int fd);
void server_add_remote(Server *server, int fd);

/* Ends the calls that were authorized with that token. */
void server_revoke_token(Server *server, const char *token_name);

/* Tells clients to start no more calls. Each connection closes after its last. */
void server_drain(Server *server);
bool server_has_connections(Server *server);

/* call_finish() for every call under way. */
void server_finish_all(Server *server, const GError *error);
