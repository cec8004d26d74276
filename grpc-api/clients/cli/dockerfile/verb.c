/* image build */
#include <stdio.h>

#include "cow-store/base/quantity.h"
#include "grpc-api/clients/cli/dockerfile/sources.h"
#include "grpc-api/clients/cli/output/text.h"
#include "grpc-api/clients/cli/verbs/creation.h"
#include "grpc-api/clients/cli/verbs/policy.h"
#include "grpc-api/clients/cli/verbs/result.h"
#include "grpc-api/clients/cli/verbs/verbs.h"

/* So that a step or an error begins a line, whatever a command wrote last. */
static void end_line(bool *in_line)
{
    if (*in_line)
        fputc('\n', stderr);
    *in_line = false;
}

static void show(const void *message, void *data)
{
    const Tine__V1__ImageEvent *event = message;
    bool *in_line = data;
    if (event->event_case == TINE__V1__IMAGE_EVENT__EVENT_STEP) {
        const Tine__V1__BuildStep *step = event->step;
        g_autofree char *spaced = g_strdelimit(g_strdup(step->instruction), "\t", ' ');
        g_autofree char *text = text_escape(spaced, strlen(spaced));
        end_line(in_line);
        fprintf(stderr, "[%u/%u] %s%s\n", step->number, step->count, text,
                step->cached ? " (cached)" : "");
    } else if (event->event_case == TINE__V1__IMAGE_EVENT__EVENT_OUTPUT && event->output.len > 0) {
        fwrite(event->output.data, 1, event->output.len, stderr);
        *in_line = event->output.data[event->output.len - 1] != '\n';
    }
}

static bool build_run(Invocation *invocation, GError **error)
{
    char *context = invocation_text(invocation, "context");
    const char *file = invocation->count ? invocation->arguments[0] : *context ? context : ".";
    g_auto(BuildSources) sources = {0};
    if (!build_sources_find(&sources, file, context, error))
        return false;

    Tine__V1__BuildImage start = TINE__V1__BUILD_IMAGE__INIT;
    start.name = invocation_text(invocation, "name");
    start.dockerfile.data = (uint8_t *)g_bytes_get_data(sources.dockerfile, &start.dockerfile.len);
    Tine__V1__Policy policy = policy_from_options(invocation);
    start.policy = &policy;
    start.no_cache = invocation_has(invocation, "no-cache");
    start.prestart = invocation_has(invocation, "prestart");
    start.memory_bytes = invocation_number(invocation, "memory");
    start.cpus = (uint32_t)invocation_number(invocation, "cpus");
    start.disk_bytes = invocation_number(invocation, "disk");
    invocation_put_pairs(invocation, &start.base, "arguments", "build-arg");
    invocation_put_pairs(invocation, &start.base, "labels", "label");
    Tine__V1__BuildImageRequest request = TINE__V1__BUILD_IMAGE_REQUEST__INIT;
    request.request_case = TINE__V1__BUILD_IMAGE_REQUEST__REQUEST_START;
    request.start = &start;

    bool in_line = false;
    g_autoptr(Upload) call = upload_open(IMAGES, "Build", &request.base, show, &in_line, error);
    const void *image = call && build_sources_send(&sources, call, error)
                            ? upload_finish(call, "image", error)
                            : NULL;
    end_line(&in_line);
    if (image)
        result_print(invocation, image);
    return image != NULL;
}

const Command command_image_build = {
    .name = "image build",
    .arguments = "[FILE]",
    .summary = "Make an image from a Dockerfile (default: ./Dockerfile)",
    .example = "tine image build app/Dockerfile --name app --allow git.example.com",
    .options = OPTIONS(
        OPTION("name", 0, "NAME", "Its name, which moves from an image that has it"),
        OPTION("context", 0, "DIR", "What COPY copies from (default: the file's folder)"),
        OPTION("build-arg", 0, "K[=V]", "Give an ARG a value, or the one from this environment"),
        OPTION("no-cache", 0, NULL, "Run every step again"),
        OPTION("prestart", 0, NULL,
               "Start its program once for all VMs, which then share its keys"),
        OPTION("memory", 0, "SIZE", "The memory that RUN has (default: 1G)", size_parse),
        OPTION("cpus", 0, "N", "The CPUs that RUN has (default: 1)", count_parse),
        OPTION("disk", 0, "SIZE", "The image's disk (default: that of FROM)", size_parse),
        &option_allow, &option_secret, OPTION_LABEL("Add a label"), &option_json),
    .most_arguments = 1,
    .run = build_run,
};
