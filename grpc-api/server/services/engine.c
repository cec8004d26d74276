/* tine.v1.Engine */
#include <unistd.h>

#include "grpc-api/server/calls/convert.h"
#include "grpc-api/server/services/services.h"

static void status_begin(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    EngineStatus status = engine_status(daemon->engine);
    Tine__V1__EngineStatus *response = message_new(&tine__v1__engine_status__descriptor);
    response->pid = getpid();
    response->version = text_to_api(TINE_VERSION);
    response->home = text_to_api(daemon->home);
    response->socket = text_to_api(daemon->socket_path);
    response->accelerator = accelerator_to_api(status.accelerator);
    response->running_vms = status.running_vms;
    response->store_bytes = status.store_bytes;
    response->listen_address = text_to_api(daemon->listen_address ?: "");
    finish_with_response(call, response, NULL);
}

static Tine__V1__Finding *finding_to_api(const Finding *found)
{
    static const Tine__V1__Verdict verdicts[] = {
        [SEVERITY_OK] = TINE__V1__VERDICT__VERDICT_OK,
        [SEVERITY_WARNING] = TINE__V1__VERDICT__VERDICT_WARNING,
        [SEVERITY_PROBLEM] = TINE__V1__VERDICT__VERDICT_PROBLEM,
    };
    Tine__V1__Finding *finding = message_new(&tine__v1__finding__descriptor);
    finding->subject = text_to_api(found->subject);
    finding->verdict = verdicts[found->severity];
    finding->detail = text_to_api(found->detail);
    return finding;
}

static void *diagnose(Engine *engine, const void *request, Task *task, GError **error)
{
    g_autoptr(GPtrArray) findings = engine_diagnose(engine, task);
    Tine__V1__DiagnoseResponse *response = message_new(&tine__v1__diagnose_response__descriptor);
    response->n_findings = findings->len;
    response->findings = g_new(Tine__V1__Finding *, findings->len);
    for (unsigned i = 0; i < findings->len; i++)
        response->findings[i] = finding_to_api(findings->pdata[i]);
    return response;
}

static void on_shutdown_call_ended(Call *call, const GError *error, void *data)
{
    Daemon *daemon = data;
    g_ptr_array_remove(daemon->shutdown_calls, call);
}

/* The answer waits until the home is free, so that the client can start the next engine at once. */
static void shutdown_proceed(Call *call, void *data)
{
    static const CallHandlers handlers = {.ended = on_shutdown_call_ended};
    Daemon *daemon = data;
    call_set_handlers(call, &handlers, daemon);
    g_ptr_array_add(daemon->shutdown_calls, call);
    daemon->stopping = true;
}

static bool suspend_all(BlockingCall *blocking, void *data, Task *task, GError **error)
{
    Daemon *daemon = data;
    return engine_suspend_all(daemon->engine, false, task, error);
}

static bool hibernate(BlockingCall *blocking, void *data, Task *task, GError **error)
{
    Daemon *daemon = data;
    return engine_suspend_all(daemon->engine, true, task, error);
}

static void shutdown_abandon(void *data)
{
    Daemon *daemon = data;
    engine_allow_starts(daemon->engine);
}

static void shutdown_begin(Daemon *daemon, Call *call, const Method *method, const void *message)
{
    static const BlockingCallType suspending = {suspend_all, shutdown_proceed, shutdown_abandon};
    static const BlockingCallType hibernating = {hibernate, shutdown_proceed, shutdown_abandon};
    const Tine__V1__ShutdownRequest *request = message;
    if (!request->suspend && !request->hibernate) {
        shutdown_proceed(call, daemon);
        return;
    }
    engine_refuse_starts(daemon->engine);
    blocking_call_start(daemon, call, request->hibernate ? &hibernating : &suspending, NULL,
                        daemon);
}

static const Method methods[] = {
    {"GetStatus", .begin = status_begin},
    {"Diagnose", serve_on_worker, .answer = diagnose},
    {"Shutdown", .begin = shutdown_begin},
    {0},
};

const Service engine_service = {&tine__v1__engine__descriptor, methods};
