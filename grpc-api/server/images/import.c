#include "engine/import/import.h"

#include "grpc-api/server/images/intake.h"
#include "grpc-api/server/images/methods.h"

static ImportSource source_from_api(const Tine__V1__ImportImage *start, int fd)
{
    return (ImportSource){
        .fd = fd,
        .registry_reference = start->registry_reference,
        .insecure_registry = start->insecure_registry,
        .tag = start->tag,
        .disk_bytes = start->disk_bytes,
    };
}

static bool check(const void *start, GError **error)
{
    ImportSource source = source_from_api(start, -1);
    return import_check_source(&source, error);
}

static Entry *make(Engine *engine, const ImageOrder *order, Task *task, GError **error)
{
    ImportSource source = source_from_api(order->start, order->input_fd);
    return engine_import_image(engine, &order->naming, &source, task, error);
}

void import_begin(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    static const ImageMaker maker = {check, make};
    intake_begin(daemon, call, &maker, request);
}
