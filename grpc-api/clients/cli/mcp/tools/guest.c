/* exec and screenshot. */
#include <inttypes.h>

#include "grpc-api/clients/cli/browser/browser.h"
#include "grpc-api/clients/cli/mcp/tools/table.h"

enum {
    /* Clients end the session at a message of some 10 MiB, and base64 adds a third. */
    PNG_MIB_MAX = 4,
};

typedef struct {
    GString *output;
    uint64_t dropped_bytes;
    Tine__V1__Exit exit;
    bool has_exited;
} Transcript;

static bool transcript_add(const void *response, void *data, GError **error)
{
    const Tine__V1__ProcessEvent *event = response;
    Transcript *transcript = data;
    if (event->event_case == TINE__V1__PROCESS_EVENT__EVENT_EXIT) {
        transcript->exit = *event->exit;
        transcript->has_exited = true;
    } else if (event->event_case == TINE__V1__PROCESS_EVENT__EVENT_OUTPUT) {
        ProtobufCBinaryData bytes = event->output->data;
        g_string_append_len(transcript->output, (const char *)bytes.data, (gssize)bytes.len);
    }
    transcript->dropped_bytes += output_trim(transcript->output);
    return true;
}

static void transcript_say(Transcript *transcript, Use *use)
{
    use_say_bytes(use, transcript->output->str, transcript->output->len, PAGE_BYTES);
    if (transcript->dropped_bytes)
        use_say(use, "[%" PRIu64 " bytes after the first %d were not kept]",
                transcript->dropped_bytes, OUTPUT_BYTES_MAX / 2);
    if (transcript->exit.timed_out)
        use_say(use, "[killed: its timeout of %" PRIu64 " s passed]", use_timeout_ms(use) / 1000);
    else if (transcript->has_exited)
        use_say(use, "[exit status %d]", transcript->exit.status);
}

static bool exec_run(Use *use, GError **error)
{
    char *command[] = {"sh", "-c", argument_text(use->arguments, "command")};
    Tine__V1__Start start = TINE__V1__START__INIT;
    start.vm = use->targets[0]->id;
    start.command = command;
    start.n_command = G_N_ELEMENTS(command);
    start.directory = argument_text(use->arguments, "directory");
    start.user = argument_text(use->arguments, "user");
    start.timeout_ms = use_timeout_ms(use);
    Tine__V1__ExecRequest request = TINE__V1__EXEC_REQUEST__INIT;
    request.request_case = TINE__V1__EXEC_REQUEST__REQUEST_START;
    request.start = &start;

    g_autoptr(GString) output = g_string_new(NULL);
    Transcript transcript = {.output = output};
    g_auto(Rpc) rpc = {.receive = transcript_add, .data = &transcript};
    bool finished =
        rpc_ask(&rpc, PROCESSES, "Exec", &request.base, error) && rpc_finish(&rpc, error);
    transcript_say(&transcript, use);
    return finished;
}

const Tool tool_exec = {
    .name = "exec",
    .description =
        "Run a command in a VM under `sh -c`, and return its stdout and stderr together, "
        "and its exit status. Each call has a new shell, and an empty stdin. To leave a "
        "program running, write `PROGRAM >/tmp/log 2>&1 &`.",
    .effect = EFFECT_RUNS,
    .parameters = PARAMETERS(REQUIRED("vm", VM, "The VM's name."),
                             REQUIRED("command", TEXT, "A command line or a whole script."),
                             COMMAND_PARAMETERS),
    .run = exec_run,
};

static bool screenshot_run(Use *use, GError **error)
{
    Tine__V1__ScreenshotRequest request = TINE__V1__SCREENSHOT_REQUEST__INIT;
    request.vm = use->targets[0]->id;
    request.page = argument_text(use->arguments, "page");
    request.full_page = argument_flag(use->arguments, "full_page");
    auto_message Tine__V1__ScreenshotResponse *shot =
        rpc_call(BROWSER, "Screenshot", &request.base, error);
    if (!shot)
        return false;
    if (shot->png.len > PNG_MIB_MAX << 20)
        return fail(error, TINE_ERROR_EXHAUSTED, "the picture is over %d MiB; leave out full_page",
                    PNG_MIB_MAX);
    use_show_png(use, shot->png);
    if (shot->page)
        use_say(use, "title: %s\nurl: %s", shot->page->title, shot->page->url);
    return true;
}

const Tool tool_screenshot = {
    .name = "screenshot",
    .description = "See a page in the Chromium of a VM from the image `browser`. To open one, "
                   "`exec` this: curl -sX PUT '127.0.0.1:9222/json/new?URL'",
    .effect = EFFECT_READS,
    .parameters = PARAMETERS(
        REQUIRED("vm", VM, "The VM's name."),
        OPTIONAL("page", TEXT, "A part of its address or title. Default: the one opened last."),
        OPTIONAL("full_page", FLAG, "The whole document, not just what its window shows.")),
    .run = screenshot_run,
};
