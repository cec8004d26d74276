/* Joins a call to a stream on a VM's link. Each side is paused while the other is behind.
 *
 * The agent's messages are encoded as their namesakes in tine.v1 are, so most cross unchanged. A
 * RelayType describes the rest. Loop thread only. */
#pragma once

#include "grpc-api/server/calls/method.h"

typedef struct RelayType {
    Agent__Request__KindCase kind;
    /* Otherwise the agent's replies are merged into one response. */
    bool streams_responses;

    /* The rest is for a stream of requests. This returns a new message, with `vm` as its field 1,
     * that opens the stream to the agent. If it is NULL, the first request is that message. */
    void *(*open)(const void *first, GError **error);
    /* Sends a later request on, or the first too if `first_has_input`. */
    bool (*send)(LinkStream *stream, const void *request, GError **error);
    bool first_has_input;
    /* The response that says that the guest has closed its side, if there is one. */
    const ProtobufCMessage *closing;
} RelayType;

/* A BeginFunc for a method that has a `relay`. It wakes a suspended VM. */
void serve_by_relay(Daemon *daemon, Call *call, const Method *method, const void *request);

/* Sends `bytes` in pieces that the link accepts, each as `message` with the piece in its `field`.
 */
void relay_send_bytes(LinkStream *stream, const ProtobufCMessage *message,
                      ProtobufCBinaryData *field, ProtobufCBinaryData bytes);

/* For `open`: a copy of `opening`, which is the first request's field `name`, or NULL if absent. */
void *relay_copy_opening(const void *opening, const char *name, GError **error);
