/* screenshot: a browser's page as a PNG. */
#include <stdio.h>

#include "cow-store/base/quantity.h"
#include "grpc-api/clients/cli/browser/browser.h"
#include "grpc-api/clients/cli/output/json.h"
#include "grpc-api/clients/cli/streams/output-file.h"
#include "grpc-api/clients/cli/verbs/verbs.h"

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
