/* screenshot: a browser's page as a PNG. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "cow-store/base/file.h"
#include "cow-store/base/quantity.h"
#include "cow-store/base/scope.h"
#include "grpc-api/cli/browser/browser.h"
#include "grpc-api/cli/output/json.h"
#include "grpc-api/cli/verbs/verbs.h"

static bool write_through(const char *path, ProtobufCBinaryData png)
{
    auto_fd int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    return fd >= 0 && file_write(fd, png.data, png.len);
}

static bool write_and_rename(const char *path, mode_t mode, ProtobufCBinaryData png)
{
    g_autofree char *folder = g_path_get_dirname(path);
    g_autofree char *draft = g_build_filename(folder, ".tine-XXXXXX", NULL);
    auto_fd int fd = g_mkstemp_full(draft, O_WRONLY | O_CLOEXEC, (int)mode);
    if (fd < 0)
        return false;
    if (file_write(fd, png.data, png.len) && rename(draft, path) == 0)
        return true;
    int reason = errno;
    unlink(draft);
    errno = reason;
    return false;
}

/* A plain file is replaced in one step, so that it never holds half a picture. */
static bool png_save(const char *path, ProtobufCBinaryData png, GError **error)
{
    struct stat present;
    bool saved;
    if (g_str_equal(path, "-"))
        saved = file_write(STDOUT_FILENO, png.data, png.len);
    else if (lstat(path, &present) < 0)
        saved = write_and_rename(path, 0666, png);
    else if (S_ISREG(present.st_mode))
        saved = write_and_rename(path, present.st_mode & 0777, png);
    else
        saved = write_through(path, png);
    return saved || fail_errno(error, "cannot write %s", path);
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
    if (!*path)
        return invocation_misuse(invocation, error, "screenshot needs -o FILE");
    if (g_str_equal(path, "-") && wants_json)
        return invocation_misuse(invocation, error, "-o - and --json cannot share stdout");
    if (g_str_equal(path, "-") && isatty(STDOUT_FILENO))
        return invocation_misuse(invocation, error, "-o - would write a PNG to the terminal");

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
