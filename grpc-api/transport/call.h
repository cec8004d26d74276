/* One gRPC call, as either end sees it: a stream of messages each way, then a status.
 *
 * Everything happens on the thread that runs the connection's GMainContext, and nothing blocks.
 * Handlers run only from that loop, never from inside a function declared here, and may call any
 * of them. The connection owns the call, which is valid until its `ended` handler returns. */
#pragma once

#include "grpc-api/transport/message.h"
#include "grpc-api/transport/status.h"

/* The largest message that a server accepts, and that a client does. */
enum {
    CALL_REQUEST_LIMIT = 4 * 1024 * 1024,
    CALL_RESPONSE_LIMIT = 64 * 1024 * 1024,
};

typedef struct Call Call;

/* Any may be NULL. */
typedef struct {
    /* `message` has the type that the method declares, and is freed on return. */
    void (*received)(Call *call, const ProtobufCMessage *message, void *data);
    /* On a server: the client has sent its last message. */
    void (*input_closed)(Call *call, void *data);
    /* The call was congested, and has room again. */
    void (*drained)(Call *call, void *data);
    /* Always runs, once and last. `error` is NULL for success. A client has by then received every
     * message that came before the status. */
    void (*ended)(Call *call, const GError *error, void *data);
} CallHandlers;

/* From now on, events go to these handlers alone. They must outlive the call. */
void call_set_handlers(Call *call, const CallHandlers *handlers, void *data);

/* Queues a copy of `message`. Does nothing once this end can send no more. */
void call_send(Call *call, const ProtobufCMessage *message);

/* Whether the other end is behind. A sender that then waits for `drained` uses bounded memory. */
bool call_is_congested(Call *call);

/* While paused, the call delivers no message and no `input_closed`, and soon the other end cannot
 * send on it. Other calls go on. */
void call_set_paused(Call *call, bool paused);

/* On a server: sends the status after the messages that are queued. `error` is NULL for success. Of
 * the handlers, only `ended` is still to run. A call that has ended already is left as it is. */
void call_finish(Call *call, const GError *error);

/* The same, given a status and its text. */
void call_finish_with_status(Call *call, Status status, const char *text);

/* Ends the call at once, dropping what is queued each way. Both ends see TINE_ERROR_CANCELLED. */
void call_cancel(Call *call);

/* Metadata, by lower-case name; the value of a name that ends in "-bin" stays in base64. A server
 * adds headers before its first message, and trailers before it finishes. A client adds headers
 * before it returns to the loop. */
void call_add_header(Call *call, const char *name, const char *value);
void call_add_trailer(Call *call, const char *name, const char *value);

/* What the other end sent under `name`, in its headers or trailers, or NULL. */
const char *call_get_metadata(Call *call, const char *name);
