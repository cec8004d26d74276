/* screenshot and view: the page of a VM's browser, as a PNG or live. view executes tine-view to do
 * the serving, so that `tine` does not have to load an HTTP library. */
#include <stdio.h>
#include <unistd.h>

#include "cow-store/base/quantity.h"
#include "grpc-api/clients/cli/streams/output-file.h"
#include "grpc-api/clients/cli/verbs/verbs.h"
#include "grpc-api/clients/common/output/json.h"
#include "grpc-api/clients/common/rpc/rpc.h"
#include "images/programs/program.h"

#define OPTION_PAGE OPTION("page", 0, "TEXT", "The page with this in its address or title")

static bool png_save(const char *path, ProtobufCBinaryData png, GError **error)
{
    g_autoptr(OutputFile) file = output_file_open(path, 0666, error);
    return file && output_file_write(file, png.data, png.len, error) &&
           output_file_commit(file, error);
}

static void summary_print(const Tine__V1__ScreenshotResponse *response)
{
    g_autofree char *page = response->page ? json_format(&response->page->base, true) : NULL;
    printf("{\"width\": %u, \"height\": %u, \"bytes\": %zu, \"page\": %s}\n", response->width,
           response->height, response->png.len, page ?: "null");
}

static bool screenshot_run(Invocation *invocation, GError **error)
{
    const char *path = invocation_text(invocation, "output");
    bool wants_json = invocation_has(invocation, "json");
    if (!output_file_check(invocation, "a PNG", error))
        return false;

    Tine__V1__ScreenshotRequest request = TINE__V1__SCREENSHOT_REQUEST__INIT;
    request.vm = invocation->arguments[0];
    request.page = invocation_text(invocation, "page");
    request.full_page = invocation_has(invocation, "full-page");
    request.timeout_ms = invocation_number(invocation, "timeout");
    auto_message Tine__V1__ScreenshotResponse *response =
        rpc_call(BROWSER, "Screenshot", &request.base, error);
    if (!response || !png_save(path, response->png, error))
        return false;
    if (wants_json)
        summary_print(response);
    return true;
}

const Command command_screenshot = {
    .name = "screenshot",
    .arguments = "VM -o FILE",
    .summary = "Save the page of a VM's browser as a PNG",
    .example = "tine screenshot web -o page.png",
    .options = OPTIONS(
        OPTION("output", 'o', "FILE", "Where to write it; - is stdout"), OPTION_PAGE,
        OPTION("full-page", 0, NULL, "The whole document, not just what its window shows"),
        OPTION("timeout", 0, "DURATION", "Give up after this long (default 2m)", duration_parse),
        &option_json),
    .least_arguments = 1,
    .most_arguments = 1,
    .run = screenshot_run,
};

static bool port_parse(const char *text, uint64_t *port, GError **error)
{
    return number_parse(text, 1, UINT16_MAX, port, error);
}

static bool on_first_event(const void *event, void *rpc, GError **error)
{
    rpc_close_input(rpc);
    return true;
}

/* Opens the view once, so that an error appears in the terminal before any address is printed. */
static bool view_check(char *vm, char *page, GError **error)
{
    Tine__V1__ViewRequest request = TINE__V1__VIEW_REQUEST__INIT;
    request.vm = vm;
    request.page = page;
    request.wake = true;
    g_auto(Rpc) rpc = {.receive = on_first_event, .data = &rpc};
    return rpc_open(&rpc, BROWSER, "View", &request.base, error) && rpc_finish(&rpc, error);
}

static bool view_run(Invocation *invocation, GError **error)
{
    char *vm = invocation->arguments[0];
    char *page = invocation_text(invocation, "page");
    g_autofree char *program = program_find_own("tine-view", error);
    if (!program || !view_check(vm, page, error))
        return false;
    rpc_disconnect();

    g_autofree char *port = g_strdup_printf("%u", (unsigned)invocation_number(invocation, "port"));
    execl(program, program, vm, page, port, invocation_has(invocation, "json") ? "json" : "text",
          NULL);
    return fail_errno(error, "cannot run %s", program);
}

const Command command_view = {
    .name = "view",
    .arguments = "VM",
    .summary = "Serve the page of a VM's browser live, with keyboard and mouse",
    .example = "tine view web",
    .options = OPTIONS(OPTION_PAGE,
                       OPTION("port", 0, "N", "Of 127.0.0.1, in place of any free one", port_parse),
                       &option_json),
    .least_arguments = 1,
    .most_arguments = 1,
    .run = view_run,
};
