/* The calling end of a gRPC connection. It runs on a GMainContext, beside whatever else the program
 * watches there; only that context's thread may call. Statuses arrive as TINE_ERROR, and a lost
 * connection ends every call with TINE_ERROR_UNAVAILABLE.
 *
 * A method is named by its generated service descriptor and its name in the .proto file:
 *
 *     client_call(client, &tine__v1__vms__descriptor, "Inspect", &request.base, 0, error);
 */
#pragma once

#include "grpc-api/transport/call.h"

typedef struct Client Client;

/* Takes over `fd`, a connected socket. A NULL `context` means the default one. */
Client *client_new(int fd, GMainContext *context);

/* Hangs up. Calls still under way get `ended` from in here. Not to be called from a handler. */
void client_free(Client *client);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Client, client_free)

/* For a connection that is carried over TLS: each later call sends this bearer token. */
void client_set_token(Client *client, const char *token);

/* Starts a call of any kind: go on with call_send() and client_close_input(), and run the loop.
 * `timeout_ms` is 0 for no deadline. `handlers` must outlive the call. */
Call *client_start(Client *client, const ProtobufCServiceDescriptor *service, const char *method,
                   uint64_t timeout_ms, const CallHandlers *handlers, void *data);

/* Tells the server that the last request has been sent. Responses still arrive. */
void client_close_input(Call *call);

/* A whole unary call, which runs the context until it ends. Not to be called from a handler. Free
 * the response with message_free(). */
ProtobufCMessage *client_call(Client *client, const ProtobufCServiceDescriptor *service,
                              const char *method, const ProtobufCMessage *request,
                              uint64_t timeout_ms, GError **error);
