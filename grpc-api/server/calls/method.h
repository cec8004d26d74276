/* A gRPC service is a table of methods. Each row names a BeginFunc, which says how the method is
 * served:
 *
 *   serve_on_loop    runs `answer` on the loop thread, for an answer that needs no waiting
 *   serve_on_worker  runs `answer` or `stream` as a BlockingCall; most methods use this
 *   serve_by_relay   passes the call on to a VM's agent (relay.h)
 *   serve_upload     stores a stream of input in a file, and then works on that (upload.h)
 *
 * A method that fits none of these has a BeginFunc of its own, which sets the call's handlers. */
#pragma once

#include "grpc-api/server/calls/blocking-call.h"

typedef struct Method Method;

/* Starts serving a call, on the loop thread. `request`, the first, lasts until the return. */
typedef void (*BeginFunc)(Daemon *daemon, Call *call, const Method *method, const void *request);

/* Returns the response, from message_new(), which the caller frees. */
typedef void *(*AnswerFunc)(Engine *engine, const void *request, Task *task, GError **error);

/* Sends any number of responses through `blocking`. */
typedef bool (*StreamFunc)(Engine *engine, const void *request, BlockingCall *blocking, Task *task,
                           GError **error);

struct Method {
    const char *name;
    BeginFunc begin;
    Requests requests;

    /* One of these, as `begin` needs. */
    AnswerFunc answer;
    StreamFunc stream;
    const struct RelayType *relay;
    const struct UploadType *upload;

    /* Not for the table: service_route() fills it in. */
    const ProtobufCMessageDescriptor *response_type;
};

typedef struct {
    const ProtobufCServiceDescriptor *descriptor;
    const Method *methods; /* all that the descriptor has, and then one with no name */
} Service;

/* Has the daemon's server serve it. The methods must outlive the daemon. */
void service_route(Daemon *daemon, const Service *service);

void serve_on_loop(Daemon *daemon, Call *call, const Method *method, const void *request);

/* If the method's response has a field `progress`, the task's reports are sent in it. */
void serve_on_worker(Daemon *daemon, Call *call, const Method *method, const void *request);

/* Loop thread. Ends the call with `response`, which this frees, or if that is NULL with `error`. */
void finish_with_response(Call *call, void *response, const GError *error);
