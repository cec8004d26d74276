/* One HTTP/2 connection and the gRPC calls on it: what client.c and server.c are built on. Threads
 * and lifetimes are as in call.h. */
#pragma once

#include "grpc-api/transport/call.h"

enum {
    CONNECTION_CALL_LIMIT = 1024,
};

#define CONTENT_TYPE "application/grpc"

typedef struct Connection Connection;

/* What a client and a server do differently. `owner` is as given to connection_new(). */
typedef struct {
    bool is_server;
    void (*headers_arrived)(Call *call, void *owner);
    /* On a client: the stream has ended, and every message has been delivered. `reset_code` is
     * HTTP/2's, and NGHTTP2_CONNECT_ERROR if the connection was lost. It must end the call. */
    void (*response_ended)(Call *call, uint32_t reset_code);
    /* On a server: just before the call's own `ended`, with the status that was sent. */
    void (*call_ended)(Call *call, Status status, void *owner);
    /* On a server: the socket is closed, and no call is left. It may free the connection. */
    void (*finished)(void *owner);
} Role;

/* Takes over `fd`. */
Connection *connection_new(int fd, GMainContext *context, const Role *role, void *owner);

/* Ends the calls that are left with `error`, running their handlers. */
void connection_free(Connection *connection, const GError *error);

/* Says what the other end's messages are. With `just_one`, the message is held back until the
 * stream ends: a server's handlers then receive it, and a client fetches it with
 * call_take_response(). */
void call_expect(Call *call, const ProtobufCMessageDescriptor *type, bool just_one);

void call_set_deadline(Call *call, uint64_t timeout_ms);

/* Whether the other end's content-type is gRPC with protobuf. */
bool call_speaks_grpc(Call *call);

/* Ends a call that cannot go on. A server sends the status, and a client resets the stream. */
void call_fail(Call *call, TineError code, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* The method must exist. Free its path with g_free(). */
const ProtobufCMethodDescriptor *method_find(const ProtobufCServiceDescriptor *service,
                                             const char *name);
char *method_path(const ProtobufCServiceDescriptor *service, const char *name);

/* For a client */

/* Its headers are sent once the caller has returned to the loop. */
Call *connection_start_call(Connection *connection);

void call_close_output(Call *call);

/* Resets the stream without sending what is queued. `ended` gets `error`, which may be NULL. */
void call_abort(Call *call, const GError *error);

/* NULL if none came. Free with message_free(). */
ProtobufCMessage *call_take_response(Call *call);

/* For a server */

/* Closes the connection once its headers add up to more than `size`. 0 lifts the limit. */
void connection_limit_headers(Connection *connection, size_t size);

/* Sends GOAWAY. The connection closes after its last call. */
void connection_drain(Connection *connection);

/* call_finish() for each call. */
void connection_finish_calls(Connection *connection, const GError *error);

/* Whether the connection already had CONNECTION_CALL_LIMIT calls when this one came. */
bool call_is_over_limit(Call *call);

/* Sends the response's headers now, with this HTTP status in place of 200. */
void call_respond(Call *call, const char *http_status);

/* Ends the call with a plain HTTP response, which is not gRPC. */
void call_respond_with_text(Call *call, const char *content_type, const char *text);
