/* audit and events. */
#include <stdio.h>
#include <unistd.h>

#include "grpc-api/clients/cli/output/event.h"
#include "grpc-api/clients/cli/streams/output-file.h"
#include "grpc-api/clients/cli/verbs/verbs.h"
#include "grpc-api/clients/common/output/json.h"
#include "grpc-api/clients/common/output/text.h"
#include "grpc-api/clients/common/rpc/rpc.h"

typedef struct {
    bool json;
    bool as_array;
    size_t count;
} Printer;

static void printer_print(Printer *printer, const Tine__V1__Event *event)
{
    g_autofree char *line = printer->json ? json_format(&event->base, true) : event_describe(event);
    if (printer->as_array)
        printf("%s\n  %s", printer->count > 0 ? "," : "[", line);
    else if (printer->json)
        puts(line);
    else
        text_print(line);
    printer->count++;
}

static bool on_events(const void *response, void *printer, GError **error)
{
    const Tine__V1__Events *events = response;
    for (size_t i = 0; i < events->n_events; i++)
        printer_print(printer, events->events[i]);
    return fflush(stdout) == 0 || fail_errno(error, "cannot write the output");
}

/* The file is opened by the first piece, so that a refusal leaves it alone. */
typedef struct {
    const char *path;
    OutputFile *file;
} Capture;

static bool on_capture_piece(const void *response, void *data, GError **error)
{
    const Tine__V1__CapturePiece *piece = response;
    Capture *capture = data;
    if (!capture->file)
        capture->file = output_file_open(capture->path, 0600, error);
    return capture->file &&
           output_file_write(capture->file, piece->data.data, piece->data.len, error);
}

static bool capture_save(Invocation *invocation, const ProtobufCMessage *request, GError **error)
{
    Capture capture = {.path = invocation_text(invocation, "pcap")};
    if (invocation_has(invocation, "json"))
        return invocation_misuse(invocation, error, "--pcap prints no events, so it has no --json");
    if (g_str_equal(capture.path, "-") && isatty(STDOUT_FILENO))
        return invocation_misuse(invocation, error, "a capture cannot go to a terminal");
    g_auto(Rpc) rpc = {.receive = on_capture_piece, .data = &capture};
    bool ended = rpc_ask(&rpc, AUDIT, "DownloadCapture", request, error) && rpc_finish(&rpc, error);
    g_autoptr(OutputFile) file = capture.file;
    return ended && (!file || output_file_commit(file, error));
}

static bool audit_run(Invocation *invocation, GError **error)
{
    Tine__V1__ReadAuditRequest request = TINE__V1__READ_AUDIT_REQUEST__INIT;
    request.reference = invocation->arguments[0];
    if (invocation_has(invocation, "pcap"))
        return capture_save(invocation, &request.base, error);

    bool json = invocation_has(invocation, "json");
    Printer printer = {.json = json, .as_array = json};
    g_auto(Rpc) rpc = {.receive = on_events, .data = &printer};
    if (!rpc_ask(&rpc, AUDIT, "Read", &request.base, error) || !rpc_finish(&rpc, error))
        return false;
    if (json)
        puts(printer.count > 0 ? "\n]" : "[]");
    return true;
}

const Command command_audit = {
    .name = "audit",
    .arguments = "REF",
    .summary = "Print the record of a VM, a removed VM, a snapshot or a recording",
    .example = "tine audit dev",
    .options = OPTIONS(OPTION("pcap", 0, "FILE", "Save its packet capture instead; - is stdout"),
                       &option_json),
    .least_arguments = 1,
    .most_arguments = 1,
    .run = audit_run,
};

static bool events_run(Invocation *invocation, GError **error)
{
    Tine__V1__WatchAuditRequest request = TINE__V1__WATCH_AUDIT_REQUEST__INIT;
    if (invocation->count > 0)
        request.vm = invocation->arguments[0];
    Printer printer = {.json = invocation_has(invocation, "json")};
    g_auto(Rpc) rpc = {.receive = on_events, .data = &printer};
    return rpc_ask(&rpc, AUDIT, "Watch", &request.base, error) && rpc_finish(&rpc, error);
}

const Command command_events = {
    .name = "events",
    .arguments = "[VM]",
    .summary = "Print what happens in one VM or in all, as it happens",
    .example = "tine events dev",
    .options = OPTIONS(OPTION("json", 0, NULL, "Print each event as a line of JSON")),
    .most_arguments = 1,
    .run = events_run,
};
