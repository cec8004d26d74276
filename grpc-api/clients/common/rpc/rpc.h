/* Calls on the engine, for verbs that read as straight-line code. Whatever waits here runs the
 * thread's default GMainContext meanwhile. A thread has one connection, made by its first call.
 *
 * Ctrl-C needs no handler: the process dies, its connection closes, and the engine cancels every
 * call that was on it. */
#pragma once

#include "grpc-api/proto/tine/v1/audit.pb-c.h"
#include "grpc-api/proto/tine/v1/branches.pb-c.h"
#include "grpc-api/proto/tine/v1/browser.pb-c.h"
#include "grpc-api/proto/tine/v1/files.pb-c.h"
#include "grpc-api/proto/tine/v1/images.pb-c.h"
#include "grpc-api/proto/tine/v1/processes.pb-c.h"
#include "grpc-api/proto/tine/v1/vms.pb-c.h"
#include "grpc-api/transport/client.h"

#define AUDIT (&tine__v1__audit__descriptor)
#define BRANCHES (&tine__v1__branches__descriptor)
#define BROWSER (&tine__v1__browser__descriptor)
#define ENGINE (&tine__v1__engine__descriptor)
#define FILES (&tine__v1__files__descriptor)
#define IMAGES (&tine__v1__images__descriptor)
#define PORTS (&tine__v1__ports__descriptor)
#define PROCESSES (&tine__v1__processes__descriptor)
#define VMS (&tine__v1__vms__descriptor)

/* `auto_message Tine__V1__Vm *vm = rpc_call(...);` */
#define auto_message __attribute__((cleanup(message_clear)))
void message_clear(void *pointer_to_message);

/* A call that streams, or that runs beside others. Set the first three members, if wanted. */
typedef struct {
    /* Takes each response, which is freed on return. Failing ends the call with that error. */
    bool (*receive)(const void *response, void *data, GError **error);
    /* The call was congested, and has room again. */
    void (*drained)(void *data);
    void *data;

    Call *call; /* NULL once it has ended */
    GError *error;
    void *response; /* the last one, where there is no `receive` */
} Rpc;

/* Connects without starting an engine. Fails with TINE_ERROR_UNAVAILABLE if none runs. */
bool rpc_connect_if_running(GError **error);
void rpc_disconnect(void);

/* Cancels this thread's calls, and all that it makes later. It may be called from a callback on the
 * thread's context. */
void rpc_cancel_all(void);

/* A unary call. Returns the response, or NULL. */
void *rpc_call(const ProtobufCServiceDescriptor *service, const char *method,
               const ProtobufCMessage *request, GError **error);

/* Vms.Inspect, which finds a VM, snapshot, image or recording. Free with message_free(). */
Tine__V1__Resource *rpc_inspect(const char *reference, GError **error);

/* Makes a unary call for each of `values`, which it puts in `*field`, a member of the request. It
 * goes on after a failure, and reports the first. */
bool rpc_call_for_each(const ProtobufCServiceDescriptor *service, const char *method,
                       const ProtobufCMessage *request, char **field, char **values,
                       GError **error);

/* Starts a call with its first request. `rpc` must stay where it is until it is cleared. */
bool rpc_open(Rpc *rpc, const ProtobufCServiceDescriptor *service, const char *method,
              const ProtobufCMessage *request, GError **error);

/* The same, for a call that has no other request. */
bool rpc_ask(Rpc *rpc, const ProtobufCServiceDescriptor *service, const char *method,
             const ProtobufCMessage *request, GError **error);

/* These three never wait, and do nothing once the call has ended. */
void rpc_send(Rpc *rpc, const ProtobufCMessage *request);
void rpc_close_input(Rpc *rpc);
void rpc_set_paused(Rpc *rpc, bool paused);

bool rpc_is_congested(const Rpc *rpc);

/* Cancels the call, and takes over `reason` as its error. */
void rpc_abort(Rpc *rpc, GError *reason);

/* Waits for the call to end. */
bool rpc_finish(Rpc *rpc, GError **error);

/* Cancels the call if it is still under way. */
void rpc_clear(Rpc *rpc);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Rpc, rpc_clear)
