/* tine.v1.Images.Build */
#include "engine/operations/dockerfile/build.h"
#include "grpc-api/server/images/event.h"
#include "grpc-api/server/images/methods.h"
#include "grpc-api/server/resource.h"

#define CONTEXT "cannot build the image"

static Dockerfile *parse(const Tine__V1__BuildImage *start, GError **error)
{
    g_auto(GStrv) arguments = g_new0(char *, start->n_arguments + 1);
    for (size_t i = 0; i < start->n_arguments; i++)
        arguments[i] = g_strconcat(start->arguments[i]->key, "=", start->arguments[i]->value, NULL);
    return dockerfile_parse(start->dockerfile.data, start->dockerfile.len, arguments, error);
}

/* So that no context is sent in vain. */
static bool check(const void *message, GError **error)
{
    const Tine__V1__BuildImage *start = message;
    if (!image_check_start(start, start->name, error))
        return false;
    g_autoptr(Dockerfile) dockerfile = parse(start, error);
    return dockerfile || fail_context(error, CONTEXT);
}

static bool show_step(const Step *step, unsigned number, unsigned count, bool cached, void *errand,
                      GError **error)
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
    return errand_send(errand, &event.base, error);
}

static bool show_output(const uint8_t *bytes, size_t size, void *errand, GError **error)
{
    Tine__V1__ImageEvent event = TINE__V1__IMAGE_EVENT__INIT;
    event.event_case = TINE__V1__IMAGE_EVENT__EVENT_OUTPUT;
    event.output = (ProtobufCBinaryData){size, (uint8_t *)bytes};
    return errand_send(errand, &event.base, error);
}

static void *make(Engine *engine, const Delivery *given, Task *task, GError **error)
{
    const Tine__V1__BuildImage *start = given->start;
    g_autoptr(Dockerfile) dockerfile = parse(start, error);
    g_autoptr(GHashTable) labels = labels_from_api(start);
    const BuildOrder order = {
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
        .data = given->errand,
    };
    g_autoptr(Entry) image = dockerfile ? engine_build_image(engine, &order, task, error) : NULL;
    if (!image)
        fail_context(error, CONTEXT);
    return image_to_event(image);
}

void build_begin(Daemon *daemon, Call *call, const Method *method, const void *request)
{
    static const Recipient recipient = {check, make, image_report, NULL};
    delivery_begin(daemon, call, &recipient, request);
}
