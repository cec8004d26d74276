#include "grpc-api/server/service.h"

#include "grpc-api/proto/standard/health.pb-c.h"
#include "grpc-api/proto/standard/reflection.pb-c.h"
#include "grpc-api/proto/tine/v1/audit.pb-c.h"
#include "grpc-api/proto/tine/v1/branches.pb-c.h"
#include "grpc-api/proto/tine/v1/browser.pb-c.h"
#include "grpc-api/proto/tine/v1/bundles.pb-c.h"
#include "grpc-api/proto/tine/v1/files.pb-c.h"
#include "grpc-api/proto/tine/v1/images.pb-c.h"
#include "grpc-api/proto/tine/v1/processes.pb-c.h"
#include "grpc-api/proto/tine/v1/recordings.pb-c.h"
#include "grpc-api/proto/tine/v1/secrets.pb-c.h"
#include "grpc-api/proto/tine/v1/tokens.pb-c.h"
#include "grpc-api/proto/tine/v1/upkeep.pb-c.h"
#include "grpc-api/proto/tine/v1/vms.pb-c.h"
#include "grpc-api/server/remote/reflection.h"

typedef struct {
    AnswerFunc answer;
    ProtobufCMessage *request;
    ProtobufCMessage *response;
} Exchange;

void answer_send(Call *call, void *response, const GError *error)
{
    if (response)
        call_send(call, response);
    server_finish(call, error);
    message_free(response);
}

void progress_send(Call *call, const ProtobufCMessageDescriptor *type, const char *step,
                   uint64_t done, uint64_t total)
{
    Tine__V1__Progress progress = TINE__V1__PROGRESS__INIT;
    progress.step = (char *)step;
    progress.done = done;
    progress.total = total;
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name(type, "progress");
    g_autofree ProtobufCMessage *event = message_new(type);
    G_STRUCT_MEMBER(uint32_t, event, field->quantifier_offset) = field->id;
    G_STRUCT_MEMBER(void *, event, field->offset) = &progress;
    call_send(call, event);
}

void answer_at_once(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    g_autoptr(GError) error = NULL;
    void *response = method->answer(daemon->engine, request, NULL, &error);
    answer_send(call, response, error);
}

static bool exchange_work(void *data, Engine *engine, Task *task, GError **error)
{
    Exchange *exchange = data;
    exchange->response = exchange->answer(engine, exchange->request, task, error);
    return exchange->response != NULL;
}

static void exchange_free(void *data)
{
    Exchange *exchange = data;
    message_free(exchange->request);
    message_free(exchange->response);
    g_free(exchange);
}

static void exchange_succeeded(void *data, Call *call)
{
    Exchange *exchange = data;
    answer_send(call, g_steal_pointer(&exchange->response), NULL);
    exchange_free(exchange);
}

void answer_in_turn(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    static const ErrandType type = {exchange_work, exchange_succeeded, exchange_free};
    Exchange *exchange = g_new0(Exchange, 1);
    exchange->answer = method->answer;
    exchange->request = message_copy(request);
    errand_start(daemon, call, &type, method->progress, exchange);
}

typedef struct {
    ServeFunc serve;
    ProtobufCMessage *request;
    Errand *errand;
} Serving;

static bool serving_work(void *data, Engine *engine, Task *task, GError **error)
{
    Serving *serving = data;
    return serving->serve(engine, serving->request, serving->errand, task, error);
}

static void serving_free(void *serving)
{
    message_free(((Serving *)serving)->request);
    g_free(serving);
}

static void serving_succeeded(void *serving, Call *call)
{
    server_finish(call, NULL);
    serving_free(serving);
}

void answer_in_stream(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    static const ErrandType type = {serving_work, serving_succeeded, serving_free};
    Serving *serving = g_new(Serving, 1);
    *serving = (Serving){method->serve, message_copy(request), NULL};
    errand_start_sending(daemon, call, &type, method->progress, serving, &serving->errand);
}

typedef struct {
    Daemon *daemon;
    const Method *method;
} Route;

static void on_first_request(Call *call, const ProtobufCMessage *request, void *data)
{
    const Route *route = data;
    if (route->daemon->stopping)
        daemon_turn_away(call);
    else
        route->method->begin(route->daemon, call, route->method, request);
}

static void on_no_request(Call *call, void *data)
{
    server_finish_with_status(call, STATUS_INVALID_ARGUMENT, "the call has no request");
}

static void service_route(Daemon *daemon, const ProtobufCServiceDescriptor *service,
                          const Method *methods)
{
    static const CallHandlers handlers = {.received = on_first_request,
                                          .input_closed = on_no_request};
    const Method *method = methods;
    for (; method->name; method++) {
        Route *route = g_memdup2(&(Route){daemon, method}, sizeof(Route));
        g_ptr_array_add(daemon->routes, route);
        server_route(daemon->server, service, method->name, method->requests, &handlers, route);
    }
    g_assert(method == methods + service->n_methods);
}

void services_route(Daemon *daemon)
{
    service_route(daemon, &tine__v1__audit__descriptor, audit_methods);
    service_route(daemon, &tine__v1__branches__descriptor, branches_methods);
    service_route(daemon, &tine__v1__browser__descriptor, browser_methods);
    service_route(daemon, &tine__v1__bundles__descriptor, bundles_methods);
    service_route(daemon, &tine__v1__engine__descriptor, engine_methods);
    service_route(daemon, &tine__v1__files__descriptor, files_methods);
    service_route(daemon, &tine__v1__images__descriptor, images_methods);
    service_route(daemon, &tine__v1__ports__descriptor, ports_methods);
    service_route(daemon, &tine__v1__processes__descriptor, processes_methods);
    service_route(daemon, &tine__v1__recordings__descriptor, recordings_methods);
    service_route(daemon, &tine__v1__secrets__descriptor, secrets_methods);
    service_route(daemon, &tine__v1__tokens__descriptor, tokens_methods);
    service_route(daemon, &tine__v1__upkeep__descriptor, upkeep_methods);
    service_route(daemon, &tine__v1__vms__descriptor, vms_methods);

    service_route(daemon, &grpc__health__v1__health__descriptor, health_methods);
    ProtobufCServiceDescriptor reflection = grpc__reflection__v1__server_reflection__descriptor;
    service_route(daemon, &reflection, reflection_methods);
    reflection.name = "grpc.reflection.v1alpha.ServerReflection";
    service_route(daemon, &reflection, reflection_methods);
}
