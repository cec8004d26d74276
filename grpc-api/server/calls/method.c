#include "grpc-api/server/calls/method.h"

void finish_with_response(Call *call, void *response, const GError *error)
{
    if (response)
        call_send(call, response);
    call_finish(call, error);
    message_free(response);
}

void serve_on_loop(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    g_autoptr(GError) error = NULL;
    void *response = method->answer(daemon->engine, request, NULL, &error);
    finish_with_response(call, response, error);
}

typedef struct {
    Engine *engine;
    const Method *method;
    ProtobufCMessage *request;
} Invocation;

static bool invocation_work(BlockingCall *blocking, void *data, Task *task, GError **error)
{
    const Invocation *invocation = data;
    const Method *method = invocation->method;
    if (method->stream)
        return method->stream(invocation->engine, invocation->request, blocking, task, error);
    void *response = method->answer(invocation->engine, invocation->request, task, error);
    return blocking_call_respond(blocking, response);
}

static void invocation_free(void *data)
{
    Invocation *invocation = data;
    message_free(invocation->request);
    g_free(invocation);
}

void serve_on_worker(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    static const BlockingCallType type = {.work = invocation_work, .free = invocation_free};
    Invocation *invocation = g_new(Invocation, 1);
    *invocation = (Invocation){daemon->engine, method, message_copy(request)};
    blocking_call_start(daemon, call, &type, method->response_type, invocation);
}

typedef struct {
    Daemon *daemon;
    Method method;
} Route;

static void on_first_request(Call *call, const ProtobufCMessage *request, void *data)
{
    const Route *route = data;
    if (route->daemon->stopping)
        finish_as_stopping(call);
    else
        route->method.begin(route->daemon, call, &route->method, request);
}

static void on_no_request(Call *call, void *data)
{
    call_finish_with_status(call, STATUS_INVALID_ARGUMENT, "the call has no request");
}

void service_route(Daemon *daemon, const Service *service)
{
    static const CallHandlers handlers = {.received = on_first_request,
                                          .input_closed = on_no_request};
    const ProtobufCServiceDescriptor *descriptor = service->descriptor;
    const Method *method = service->methods;
    for (; method->name; method++) {
        Route *route = g_memdup2(&(Route){daemon, *method}, sizeof(Route));
        g_ptr_array_add(daemon->routes, route);
        server_route(daemon->server, descriptor, method->name, method->requests, &handlers, route);
        route->method.response_type =
            protobuf_c_service_descriptor_get_method_by_name(descriptor, method->name)->output;
    }
    g_assert(method == service->methods + descriptor->n_methods);
}
