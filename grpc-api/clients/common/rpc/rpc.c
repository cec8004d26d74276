#include "grpc-api/clients/common/rpc/rpc.h"

#include <string.h>

#include "grpc-api/clients/common/rpc/launcher.h"
#include "grpc-api/clients/common/rpc/remote.h"
#include "grpc-api/transport/home.h"

static _Thread_local Client *connection;
static _Thread_local bool is_cancelled;

void message_clear(void *pointer_to_message)
{
    ProtobufCMessage *message;
    memcpy(&message, pointer_to_message, sizeof message);
    message_free(message);
}

static bool connect_with(int (*connector)(const char *home, GError **error), GError **error)
{
    if (connection)
        return true;
    if (is_cancelled)
        return fail(error, TINE_ERROR_CANCELLED, "cancelled");
    if (engine_is_remote()) {
        connection = remote_connect(error);
        return connection != NULL;
    }
    g_autofree char *home = home_locate(NULL);
    int fd = connector(home, error);
    if (fd < 0)
        return false;
    connection = client_new(fd, g_main_context_get_thread_default());
    return true;
}

bool rpc_connect_if_running(GError **error)
{
    return connect_with(launcher_connect, error);
}

void rpc_disconnect(void)
{
    g_clear_pointer(&connection, client_free);
}

void rpc_cancel_all(void)
{
    is_cancelled = true;
    rpc_disconnect();
}

void *rpc_call(const ProtobufCServiceDescriptor *service, const char *method,
               const ProtobufCMessage *request, GError **error)
{
    if (!connect_with(launcher_connect_or_start, error))
        return NULL;
    return client_call(connection, service, method, request, 0, error);
}

Tine__V1__Resource *rpc_inspect(const char *reference, GError **error)
{
    Tine__V1__InspectRequest request = TINE__V1__INSPECT_REQUEST__INIT;
    request.reference = (char *)reference;
    return rpc_call(VMS, "Inspect", &request.base, error);
}

bool rpc_call_for_each(const ProtobufCServiceDescriptor *service, const char *method,
                       const ProtobufCMessage *request, char **field, char **values, GError **error)
{
    bool all_succeeded = true;
    for (; *values; values++) {
        *field = *values;
        g_autoptr(ProtobufCMessage) response =
            rpc_call(service, method, request, all_succeeded ? error : NULL);
        all_succeeded &= response != NULL;
    }
    return all_succeeded;
}

static void on_received(Call *call, const ProtobufCMessage *message, void *data)
{
    Rpc *rpc = data;
    GError *error = NULL;
    if (!rpc->receive) {
        message_free(rpc->response);
        rpc->response = message_copy(message);
    } else if (!rpc->error && !rpc->receive(message, rpc->data, &error)) {
        rpc_abort(rpc, error);
    }
}

static void on_drained(Call *call, void *data)
{
    Rpc *rpc = data;
    if (rpc->drained && !rpc->error)
        rpc->drained(rpc->data);
}

static void on_ended(Call *call, const GError *error, void *data)
{
    Rpc *rpc = data;
    rpc->call = NULL;
    if (error && !rpc->error)
        rpc->error = g_error_copy(error);
}

bool rpc_open(Rpc *rpc, const ProtobufCServiceDescriptor *service, const char *method,
              const ProtobufCMessage *request, GError **error)
{
    static const CallHandlers handlers = {
        .received = on_received,
        .drained = on_drained,
        .ended = on_ended,
    };
    if (!connect_with(launcher_connect_or_start, error))
        return false;
    rpc->call = client_start(connection, service, method, 0, &handlers, rpc);
    rpc_send(rpc, request);
    return true;
}

bool rpc_ask(Rpc *rpc, const ProtobufCServiceDescriptor *service, const char *method,
             const ProtobufCMessage *request, GError **error)
{
    if (!rpc_open(rpc, service, method, request, error))
        return false;
    rpc_close_input(rpc);
    return true;
}

void rpc_send(Rpc *rpc, const ProtobufCMessage *request)
{
    if (rpc->call)
        call_send(rpc->call, request);
}

void rpc_close_input(Rpc *rpc)
{
    if (rpc->call)
        client_close_input(rpc->call);
}

void rpc_set_paused(Rpc *rpc, bool paused)
{
    if (rpc->call)
        call_set_paused(rpc->call, paused);
}

bool rpc_is_congested(const Rpc *rpc)
{
    return rpc->call && call_is_congested(rpc->call);
}

void rpc_abort(Rpc *rpc, GError *reason)
{
    if (rpc->error) {
        g_error_free(reason);
        return;
    }
    rpc->error = reason;
    if (rpc->call)
        call_cancel(rpc->call);
}

bool rpc_finish(Rpc *rpc, GError **error)
{
    while (rpc->call)
        g_main_context_iteration(g_main_context_get_thread_default(), true);
    if (rpc->error) {
        g_propagate_error(error, g_error_copy(rpc->error));
        return false;
    }
    if (!rpc->receive && !rpc->response)
        return fail(error, TINE_ERROR_FAILED, "the engine ended the call without an answer");
    return true;
}

void rpc_clear(Rpc *rpc)
{
    rpc_abort(rpc, g_error_new_literal(TINE_ERROR, TINE_ERROR_CANCELLED, "cancelled"));
    rpc_finish(rpc, NULL);
    g_clear_error(&rpc->error);
    message_free(g_steal_pointer(&rpc->response));
}
