/* tine.v1.Images */
#include "engine/operations/images/images.h"
#include "grpc-api/proto/tine/v1/images.pb-c.h"
#include "grpc-api/server/calls/convert.h"
#include "grpc-api/server/calls/upload.h"
#include "grpc-api/server/services/services.h"

/* `start` is a BuildImage or an ImportImage, whose name is `name`. */
static bool image_check_start(const void *start, const char *name, GError **error)
{
    g_autoptr(GHashTable) labels = labels_from_api(start);
    return image_check_naming(&(ImageNaming){name, labels}, error);
}

/* The last event, or NULL without an image. */
static Tine__V1__ImageEvent *image_to_event(Entry *image)
{
    if (!image)
        return NULL;
    Tine__V1__ImageEvent *event = message_new(&tine__v1__image_event__descriptor);
    event->event_case = TINE__V1__IMAGE_EVENT__EVENT_IMAGE;
    event->image = image_to_api(image);
    return event;
}

/* Build */

#define BUILD_FAILED "cannot build the image"

static Dockerfile *build_parse(const Tine__V1__BuildImage *start, GError **error)
{
    g_auto(GStrv) arguments = g_new0(char *, start->n_arguments + 1);
    for (size_t i = 0; i < start->n_arguments; i++)
        arguments[i] = g_strconcat(start->arguments[i]->key, "=", start->arguments[i]->value, NULL);
    return dockerfile_parse(start->dockerfile.data, start->dockerfile.len, arguments, error);
}

/* Parses the Dockerfile early, so that a mistake in it is reported before the context is sent. */
static bool build_check(const void *message, GError **error)
{
    const Tine__V1__BuildImage *start = message;
    if (!image_check_start(start, start->name, error))
        return false;
    g_autoptr(Dockerfile) dockerfile = build_parse(start, error);
    return dockerfile || fail_context(error, BUILD_FAILED);
}

static bool show_step(const Step *step, unsigned number, unsigned count, bool cached,
                      void *blocking, GError **error)
{
    Tine__V1__BuildStep shown = TINE__V1__BUILD_STEP__INIT;
    shown.number = number;
    shown.count = count;
    shown.line = step->line;
    shown.instruction = step->text;
    shown.cached = cached;
    Tine__V1__ImageEvent event = TINE__V1__IMAGE_EVENT__INIT;
    event.event_case = TINE__V1__IMAGE_EVENT__EVENT_STEP;
    event.step = &shown;
    return blocking_call_send(blocking, &event.base, error);
}

static bool show_output(const uint8_t *bytes, size_t size, void *blocking, GError **error)
{
    Tine__V1__ImageEvent event = TINE__V1__IMAGE_EVENT__INIT;
    event.event_case = TINE__V1__IMAGE_EVENT__EVENT_OUTPUT;
    event.output = (ProtobufCBinaryData){size, (uint8_t *)bytes};
    return blocking_call_send(blocking, &event.base, error);
}

static void *build_work(Engine *engine, const Uploaded *given, BlockingCall *blocking, Task *task,
                        GError **error)
{
    const Tine__V1__BuildImage *start = given->start;
    g_autoptr(Dockerfile) dockerfile = build_parse(start, error);
    g_autoptr(GHashTable) labels = labels_from_api(start);
    const BuildOptions order = {
        .dockerfile = dockerfile,
        .context_fd = given->input_fd,
        .naming = {start->name, labels},
        .policy = policy_from_api(start->policy),
        .no_cache = start->no_cache,
        .prestart = start->prestart,
        .memory_bytes = start->memory_bytes,
        .cpus = start->cpus,
        .disk_bytes = start->disk_bytes,
        .show_step = show_step,
        .show_output = show_output,
        .data = blocking,
    };
    g_autoptr(Entry) image = dockerfile ? engine_build_image(engine, &order, task, error) : NULL;
    if (!image)
        fail_context(error, BUILD_FAILED);
    return image_to_event(image);
}

/* Import */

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

static bool import_check(const void *message, GError **error)
{
    const Tine__V1__ImportImage *start = message;
    ImportSource source = source_from_api(start, -1);
    return image_check_start(start, start->name, error) && import_check_source(&source, error);
}

static bool import_check_input(const Uploaded *given, uint64_t *size_bytes, Task *task,
                               GError **error)
{
    ImportSource source = source_from_api(given->start, given->input_fd);
    return engine_check_image_start(&source, size_bytes, task, error);
}

static void *import_work(Engine *engine, const Uploaded *given, BlockingCall *blocking, Task *task,
                         GError **error)
{
    const Tine__V1__ImportImage *start = given->start;
    ImportSource source = source_from_api(start, given->input_fd);
    g_autoptr(GHashTable) labels = labels_from_api(start);
    g_autoptr(Entry) image =
        engine_import_image(engine, &(ImageNaming){start->name, labels}, &source, task, error);
    return image_to_event(image);
}

/* Update */

static void *update(Engine *engine, const void *message, Task *task, GError **error)
{
    const Tine__V1__UpdateImageRequest *request = message;
    g_autoptr(Entry) image = engine_update_image(engine, request->name, task, error);
    return image_to_event(image);
}

static const UploadType build = {build_check, NULL, build_work};
static const UploadType import = {import_check, import_check_input, import_work};

static const Method methods[] = {
    {"Build", serve_upload, REQUESTS_STREAM, .upload = &build},
    {"Import", serve_upload, REQUESTS_STREAM, .upload = &import},
    {"Update", serve_on_worker, .answer = update},
    {0},
};

const Service images_service = {&tine__v1__images__descriptor, methods};
