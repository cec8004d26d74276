/* tine.v1.Bundles */
#include "engine/operations/bundles/bundles.h"
#include "grpc-api/server/calls/convert.h"
#include "grpc-api/server/calls/upload.h"
#include "grpc-api/server/services/services.h"
#include "snapshot/name.h"

/* Export */

static bool export_send(const void *bytes, size_t size, void *blocking, GError **error)
{
    Tine__V1__ExportEvent event = TINE__V1__EXPORT_EVENT__INIT;
    event.event_case = TINE__V1__EXPORT_EVENT__EVENT_DATA;
    event.data = (ProtobufCBinaryData){size, (uint8_t *)bytes};
    return blocking_call_send(blocking, &event.base, error);
}

static bool export_bundle(Engine *engine, const void *message, BlockingCall *blocking, Task *task,
                          GError **error)
{
    const Tine__V1__ExportRequest *request = message;
    g_autoptr(Bundle) bundle = engine_export(engine, request->reference, request->base_reference,
                                             export_send, blocking, task, error);
    if (!bundle)
        return false;
    Tine__V1__ExportEvent *event = message_new(&tine__v1__export_event__descriptor);
    event->event_case = TINE__V1__EXPORT_EVENT__EVENT_BUNDLE;
    event->bundle = bundle_to_api(bundle);
    return blocking_call_respond(blocking, event);
}

/* Import */

static bool import_check(const void *message, GError **error)
{
    const Tine__V1__ImportBundle *start = message;
    return !*start->name || name_check(start->name, error);
}

static bool import_check_input(const Uploaded *given, uint64_t *size_bytes, Task *task,
                               GError **error)
{
    const Tine__V1__ImportBundle *start = given->start;
    return engine_check_bundle_start(given->input_fd, start->verify_only, size_bytes, error);
}

static void *import_work(Engine *engine, const Uploaded *given, BlockingCall *blocking, Task *task,
                         GError **error)
{
    const Tine__V1__ImportBundle *start = given->start;
    g_autoptr(GHashTable) labels = labels_from_api(start);
    BundleImport options = {start->name, start->expected_root_hash, start->verify_only, labels};
    g_autoptr(Entry) made = NULL;
    g_autoptr(Bundle) bundle =
        engine_import_bundle(engine, given->input_fd, &options, &made, task, error);
    if (!bundle)
        return NULL;
    Tine__V1__ImportBundleEvent *event = message_new(&tine__v1__import_bundle_event__descriptor);
    event->event_case = TINE__V1__IMPORT_BUNDLE_EVENT__EVENT_RESULT;
    event->result = message_new(&tine__v1__import_bundle_result__descriptor);
    event->result->bundle = bundle_to_api(bundle);
    event->result->resource = made ? resource_to_api(made) : NULL;
    return event;
}

static const UploadType import = {import_check, import_check_input, import_work};

static const Method methods[] = {
    {"Export", serve_on_worker, .stream = export_bundle},
    {"Import", serve_upload, REQUESTS_STREAM, .upload = &import},
    {0},
};

const Service bundles_service = {&tine__v1__bundles__descriptor, methods};
