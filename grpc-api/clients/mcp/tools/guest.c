/* exec, screenshot and read_output. */
#include <inttypes.h>

#include "grpc-api/clients/common/rpc/rpc.h"
#include "grpc-api/clients/mcp/tools/tool.h"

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

static void transcript_print(Transcript *transcript, ToolCall *call)
{
    tool_print_bytes(call, transcript->output->str, transcript->output->len, PAGE_BYTES);
    if (transcript->dropped_bytes)
        tool_print(call, "[%" PRIu64 " bytes after the first %d were not kept]",
                   transcript->dropped_bytes, OUTPUT_BYTES_MAX / 2);
    if (transcript->exit.timed_out)
        tool_print(call, "[killed: its timeout of %" PRIu64 " s passed]",
                   tool_timeout_ms(call) / 1000);
    else if (transcript->has_exited)
        tool_print(call, "[exit status %d]", transcript->exit.status);
}

static bool exec_run(ToolCall *call, GError **error)
{
    char *command[] = {"sh", "-c", argument_text(call->arguments, "command")};
    Tine__V1__Start start = TINE__V1__START__INIT;
    start.vm = call->targets[0]->id;
    start.command = command;
    start.n_command = G_N_ELEMENTS(command);
    start.directory = argument_text(call->arguments, "directory");
    start.user = argument_text(call->arguments, "user");
    start.timeout_ms = tool_timeout_ms(call);
    Tine__V1__ExecRequest request = TINE__V1__EXEC_REQUEST__INIT;
    request.request_case = TINE__V1__EXEC_REQUEST__REQUEST_START;
    request.start = &start;

    g_autoptr(GString) output = g_string_new(NULL);
    Transcript transcript = {.output = output};
    g_auto(Rpc) rpc = {.receive = transcript_add, .data = &transcript};
    bool finished =
        rpc_ask(&rpc, PROCESSES, "Exec", &request.base, error) && rpc_finish(&rpc, error);
    transcript_print(&transcript, call);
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

static bool screenshot_run(ToolCall *call, GError **error)
{
    Tine__V1__ScreenshotRequest request = TINE__V1__SCREENSHOT_REQUEST__INIT;
    request.vm = call->targets[0]->id;
    request.page = argument_text(call->arguments, "page");
    request.full_page = argument_flag(call->arguments, "full_page");
    auto_message Tine__V1__ScreenshotResponse *screenshot =
        rpc_call(BROWSER, "Screenshot", &request.base, error);
    if (!screenshot)
        return false;
    if (screenshot->png.len > PNG_MIB_MAX << 20)
        return fail(error, TINE_ERROR_EXHAUSTED, "the picture is over %d MiB; leave out full_page",
                    PNG_MIB_MAX);
    tool_add_png(call, screenshot->png);
    if (screenshot->page)
        tool_print(call, "title: %s\nurl: %s", screenshot->page->title, screenshot->page->url);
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

static bool read_output_run(ToolCall *call, GError **error)
{
    g_auto(GStrv) texts = pager_read(call->pager, argument_number(call->arguments, "id"),
                                     argument_number(call->arguments, "offset"), error);
    if (texts)
        tool_print_uncut(call, texts);
    return texts != NULL;
}

const Tool tool_read_output = {
    .name = "read_output",
    .description = "Read on in a long result of another tool, 32 KiB at a time. The notice where "
                   "it was cut gives the id and the offset.",
    .effect = EFFECT_READS,
    .parameters = PARAMETERS(
        REQUIRED("id", NUMBER, "From the notice.", .least = 1, .most = INT32_MAX),
        OPTIONAL("offset", NUMBER, "The byte to start at. Default: 0.", .most = INT32_MAX)),
    .run = read_output_run,
};
