/* grpc.health.v1.Health. An engine that answers is serving. */
#include "grpc-api/proto/standard/health.pb-c.h"
#include "grpc-api/server/services/services.h"

#define STATUS(word) GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__##word

static bool is_known(const Grpc__Health__V1__HealthCheckRequest *request)
{
    return !*request->service || reflection_has_service(request->service);
}

static void status_send(Call *call, bool known)
{
    Grpc__Health__V1__HealthCheckResponse response = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
    response.status = known ? STATUS(SERVING) : STATUS(SERVICE_UNKNOWN);
    call_send(call, &response.base);
}

static void check_begin(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    if (!is_known(request)) {
        call_finish_with_status(call, STATUS_NOT_FOUND, "there is no such service");
        return;
    }
    status_send(call, true);
    call_finish(call, NULL);
}

static void watch_begin(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    status_send(call, is_known(request));
}

static const Method methods[] = {
    {"Check", .begin = check_begin},
    {"Watch", .begin = watch_begin},
    {0},
};

const Service health_service = {&grpc__health__v1__health__descriptor, methods};
