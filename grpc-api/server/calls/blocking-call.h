/* The part of a call that blocks. It runs on a worker thread of its own, so that calls which wait
 * for one VM never hold up others. Its Task is cancelled when the call is cancelled or passes its
 * deadline, or the engine stops. The call delivers no requests meanwhile. */
#pragma once

#include "grpc-api/server/calls/daemon.h"

typedef struct BlockingCall BlockingCall;

typedef struct {
    /* On the worker thread. An error becomes the call's status. */
    bool (*work)(BlockingCall *blocking, void *data, Task *task, GError **error);
    /* On the loop, if the work succeeded and the call has not ended: takes over the call and
     * `data`. If this is NULL, the call ends with OK. */
    void (*resume)(Call *call, void *data);
    /* On the loop, whenever `resume` does not run. */
    GDestroyNotify free;
} BlockingCallType;

/* Loop thread. Takes over `data`, and replaces the call's handlers. With 4,096 blocking calls under
 * way already, it ends the call with RESOURCE_EXHAUSTED.
 *
 * If `response_type` has a field `progress`, the task's reports are sent to the client in it. It
 * may be NULL. */
void blocking_call_start(Daemon *daemon, Call *call, const BlockingCallType *type,
                         const ProtobufCMessageDescriptor *response_type, void *data);

/* Loop thread. Cancels the task of each, even one that has persisted. */
void blocking_calls_interrupt(Daemon *daemon);

/* The rest is for the worker thread. */

/* Blocks while the client is behind, and fails once the task is cancelled. */
bool blocking_call_send(BlockingCall *blocking, const ProtobufCMessage *message, GError **error);

/* Takes over `response`, from message_new(), and sends it as the last message if the work succeeds.
 * Returns whether it is other than NULL. */
bool blocking_call_respond(BlockingCall *blocking, void *response);

/* Blocks until the task is cancelled, and fails with the reason. */
bool blocking_call_await_cancel(BlockingCall *blocking, GError **error);
