#include "engine/operations/import/import.h"

#include "grpc-api/server/images/event.h"
#include "grpc-api/server/images/methods.h"
#include "grpc-api/server/resource.h"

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

static bool check(const void *message, GError **error)
{
    const Tine__V1__ImportImage *start = message;
    ImportSource source = source_from_api(start, -1);
    return image_check_start(start, start->name, error) && import_check_source(&source, error);
}

static bool check_input(const Delivery *given, uint64_t *size_bytes, Task *task, GError **error)
{
    ImportSource source = source_from_api(given->start, given->input_fd);
    return engine_check_image_start(&source, size_bytes, task, error);
}

static void *make(Engine *engine, const Delivery *given, Task *task, GError **error)
{
    const Tine__V1__ImportImage *start = given->start;
    ImportSource source = source_from_api(start, given->input_fd);
    g_autoptr(GHashTable) labels = labels_from_api(start);
    g_autoptr(Entry) image =
        engine_import_image(engine, &(ImageNaming){start->name, labels}, &source, task, error);
    return image_to_event(image);
}

void import_begin(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    static const Recipient recipient = {check, make, image_report, check_input};
    delivery_begin(daemon, call, &recipient, request);
}
