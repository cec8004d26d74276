/* The inside of the transport: a connection, its calls, and what sets a client and a server apart.
 *
 * nghttp2's callbacks and the public functions only note in the Call what has happened, and
 * schedule it. call_advance() then acts on all that is noted, and it alone runs handlers. So no
 * handler is ever entered twice, or from inside nghttp2.
 *
 * Flow control is by stream. The connection's window is given back as bytes arrive, so no call can
 * hold up another. A stream's window is given back only while the call takes messages, which bounds
 * its input at one window and one message. */
#pragma once

#include "engine/host/io/byte-queue.h"
#include "grpc-api/transport/call.h"
#include "grpc-api/transport/carrier.h"
#include "grpc-api/transport/status.h"

enum {
    CONNECTION_CALL_LIMIT = 1024,
    METADATA_LIMIT = 16 * 1024,
};

#define CONTENT_TYPE "application/grpc"

typedef struct Connection Connection;

typedef struct {
    bool is_server;
    size_t message_limit;
    /* Sends the call's headers with call_submit(), if it is time to. */
    void (*send_headers)(Call *call);
    void (*headers_arrived)(Call *call);
    /* Nothing more will arrive, and every message has been delivered. */
    void (*input_ended)(Call *call);
    /* Ends a call that cannot go on. */
    void (*fail)(Call *call, const GError *error);
    /* Just before the call's own `ended`. May be NULL. */
    void (*ended)(Call *call);
    /* The socket is closed, and no call is left. May be NULL. */
    void (*finished)(Connection *connection);
} Side;

struct Connection {
    const Side *side;
    void *owner;
    GMainContext *context;
    nghttp2_session *session;
    Carrier *carrier;
    bool closed;
    bool is_stranger;  /* each of its calls must be admitted */
    bool was_admitted; /* one of them has been */
    size_t unadmitted_size;
    GQueue calls;
    GQueue scheduled;
};

/* Where something that happens once has got to. */
typedef enum {
    EVENT_AWAITED,
    EVENT_NOTED,
    EVENT_HANDLED,
} EventState;

struct Call {
    Connection *connection;
    GList in_calls;
    GList in_scheduled; /* its `data` is NULL unless the call is scheduled */
    const CallHandlers *handlers;
    void *data;
    GSource *deadline;
    GError *error;
    EventState end;
    char *token_name;  /* of a stranger's call that was admitted */
    int64_t routed_us; /* 0 unless it is for a method that the server has */
    Status status;     /* that the server has sent */

    int32_t stream_id; /* 0 until a client has sent its headers */
    bool is_surplus;   /* it came when its connection was at its limit */
    uint32_t reset_code;
    bool stream_closed; /* for the HTTP/2 reason in `reset_code` */

    GHashTable *metadata;
    size_t metadata_size;
    const ProtobufCMessageDescriptor *input_type;
    ByteQueue input;
    size_t window_owed;
    EventState headers_arrival;
    EventState input_end;
    bool paused;
    /* Where exactly one message is due, it is held until the input ends. */
    bool takes_one;
    ProtobufCMessage *held;

    GPtrArray *headers; /* names and values in turn */
    GPtrArray *trailers;
    ByteQueue output;
    bool headers_sent;
    bool output_closed;
    bool congested;
};

/* Takes over `fd`. */
Connection *connection_new(int fd, GMainContext *context, const Side *side, void *owner);

/* Ends the calls that are left with `error`, running their handlers. */
void connection_free(Connection *connection, const GError *error);

/* Asks for call_advance(), soon. */
void connection_schedule(Call *call);

Call *call_new(Connection *connection);
void call_free(Call *call);
void call_advance(Call *call);
void call_deliver(Call *call, const ProtobufCMessage *message);
void call_set_deadline(Call *call, uint64_t timeout_ms);

/* Sends `headers`, after which `output` and `trailers` follow unless `alone`. */
void call_submit(Call *call, bool alone);

/* Nothing more is delivered or queued, and `ended` gets `error`. Only the first end counts. */
void call_end(Call *call, const GError *error);

/* The same, and resets the stream without sending what is queued. */
void call_abort(Call *call, const GError *error);

/* Ends the call in its side's way. */
void call_fail(Call *call, TineError code, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* Whether the other end's content-type is gRPC with protobuf. */
bool call_speaks_grpc(Call *call);

/* The method must exist. Free its path with g_free(). */
const ProtobufCMethodDescriptor *method_find(const ProtobufCServiceDescriptor *service,
                                             const char *name);
char *method_path(const ProtobufCServiceDescriptor *service, const char *name);
