/* tine.v1.Bundles */
#include "grpc-api/server/service.h"
#include "engine/operations/bundles/bundles.h"
#include "grpc-api/server/bundles/summary.h"
#include "grpc-api/server/resource.h"
#include "grpc-api/server/upload.h"
#include "snapshot/name.h"

/* Export */

typedef struct {
    Tine__V1__ExportRequest *request;
    Errand *errand;
    Bundle *bundle;
} Shipment;

static void shipment_free(void *data)
{
    Shipment *shipment = data;
    message_free(&shipment->request->base);
    g_clear_pointer(&shipment->bundle, bundle_free);
    g_free(shipment);
}

static bool export_send(const void *bytes, size_t size, void *errand, GError **error)
{
    Tine__V1__ExportEvent event = TINE__V1__EXPORT_EVENT__INIT;
    event.event_case = TINE__V1__EXPORT_EVENT__EVENT_DATA;
    event.data = (ProtobufCBinaryData){size, (uint8_t *)bytes};
    return errand_send(errand, &event.base, error);
}

static bool export_work(void *data, Engine *engine, Task *task, GError **error)
{
    Shipment *shipment = data;
    shipment->bundle =
        engine_export(engine, shipment->request->reference, shipment->request->base_reference,
                      export_send, shipment->errand, task, error);
    return shipment->bundle != NULL;
}

static void export_report(Call *call, const char *step, uint64_t done, uint64_t total)
{
    progress_send(call, &tine__v1__export_event__descriptor, step, done, total);
}

static void export_succeeded(void *data, Call *call)
{
    Shipment *shipment = data;
    Tine__V1__ExportEvent *event = message_new(&tine__v1__export_event__descriptor);
    event->event_case = TINE__V1__EXPORT_EVENT__EVENT_BUNDLE;
    event->bundle = bundle_to_api(shipment->bundle);
    answer_send(call, event, NULL);
    shipment_free(shipment);
}

static void export_begin(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    static const ErrandType type = {export_work, export_succeeded, shipment_free};
    Shipment *shipment = g_new0(Shipment, 1);
    shipment->request = message_copy(request);
    errand_start_sending(daemon, call, &type, export_report, shipment, &shipment->errand);
}

/* Import */

static bool import_check(const void *message, GError **error)
{
    const Tine__V1__ImportBundle *start = message;
    return !*start->name || name_check(start->name, error);
}

static bool import_check_input(const Delivery *given, uint64_t *size_bytes, Task *task,
                               GError **error)
{
    const Tine__V1__ImportBundle *start = given->start;
    return engine_check_bundle_start(given->input_fd, start->verify_only, size_bytes, error);
}

static void *import_work(Engine *engine, const Delivery *given, Task *task, GError **error)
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

static void import_report(Call *call, const char *step, uint64_t done, uint64_t total)
{
    progress_send(call, &tine__v1__import_bundle_event__descriptor, step, done, total);
}

static void import_begin(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    static const Recipient recipient = {import_check, import_work, import_report,
                                        import_check_input};
    delivery_begin(daemon, call, &recipient, request);
}

const Method bundles_methods[] = {
    {"Export", .begin = export_begin},
    {"Import", import_begin, .requests = REQUESTS_STREAM},
    {0},
};
