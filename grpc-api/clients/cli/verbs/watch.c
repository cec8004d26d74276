/* watch: changes to a guest's files. */
#include <stdio.h>
#include <string.h>

#include "cow-store/base/text.h"
#include "grpc-api/clients/cli/output/json.h"
#include "grpc-api/clients/cli/output/text.h"
#include "grpc-api/clients/cli/rpc.h"
#include "grpc-api/clients/cli/verbs/verbs.h"

static bool on_event(const void *response, void *invocation, GError **error)
{
    const Tine__V1__FileEvent *event = response;
    if (invocation_has(invocation, "json")) {
        g_autofree char *line = json_format(&event->base, true);
        puts(line);
    } else {
        g_autofree char *path = text_escape(event->path.data, event->path.len);
        printf("%s %s\n", enum_word(&tine__v1__file_change__descriptor, event->change), path);
    }
    return fflush(stdout) == 0 || fail_errno(error, "cannot write the output");
}

static bool watch_run(Invocation *invocation, GError **error)
{
    char *path = invocation->arguments[1];
    Tine__V1__WatchRequest request = TINE__V1__WATCH_REQUEST__INIT;
    request.vm = invocation->arguments[0];
    request.path = bytes_of_text(path);
    request.recursive = invocation_has(invocation, "recursive");
    g_auto(Rpc) rpc = {.receive = on_event, .data = invocation};
    return rpc_ask(&rpc, FILES, "Watch", &request.base, error) && rpc_finish(&rpc, error);
}

const Command command_watch = {
    .name = "watch",
    .arguments = "VM PATH",
    .summary = "Print a line for each change to a file or folder",
    .example = "tine watch dev /src -r",
    .options = OPTIONS(OPTION("recursive", 'r', NULL, "Also the folders below it, new ones too"),
                       OPTION("json", 0, NULL, "Print each change as a line of JSON")),
    .least_arguments = 2,
    .most_arguments = 2,
    .run = watch_run,
};
