/* The answering end of gRPC connections. It runs on a GMainContext, and only that context's thread
 * may call. Whoever listens decides who may connect; a call that is malformed, too large or for an
 * unknown method is answered here. docs/api.md lists the limits. */
#pragma once

#include "grpc-api/transport/call.h"
#include "grpc-api/transport/status.h"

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

/* Takes over `fd`, a connected socket, and serves it. */
void server_adopt(Server *server, int fd);

/* The same for somebody unknown, each of whose calls must get past `admit`. */
void server_adopt_stranger(Server *server, int fd);

typedef struct {
    /* `authorization` is the header, or NULL. Sets `*token_name`, which is freed with g_free(), and
     * returns STATUS_OK, STATUS_UNAUTHENTICATED or STATUS_PERMISSION_DENIED. */
    Status (*admit)(const char *path, const char *authorization, char **token_name, void *data);
    /* A call of one of the methods has ended. */
    void (*observe)(const char *path, Status status, uint64_t duration_us, void *data);
    /* Plain text for an HTTP GET, which is freed with g_free(), or NULL if there is no such page.
     */
    char *(*render)(const char *path, void *data);
} ServerHooks;

/* Before the first stranger. `hooks` must outlive the server. */
void server_set_hooks(Server *server, const ServerHooks *hooks, void *data);

/* Ends the calls that were admitted under that name. */
void server_dismiss(Server *server, const char *token_name);

/* Tells clients to start no more calls. Each connection closes after its last. */
void server_drain(Server *server);
bool server_has_connections(Server *server);

/* server_finish() for every call under way. */
void server_finish_all(Server *server, const GError *error);

/* Gives a call its own state. From now on, events go to these handlers alone. */
void server_hand_over(Call *call, const CallHandlers *handlers, void *data);

/* Sends the status after the messages that are queued. `error` is NULL for success. Of the
 * handlers, only `ended` is still to run. A call that has ended already is left as it is. */
void server_finish(Call *call, const GError *error);

/* The same, for a status that no TineError stands for. */
void server_finish_with_status(Call *call, Status status, const char *text);
