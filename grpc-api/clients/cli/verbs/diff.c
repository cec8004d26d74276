/* diff: how two VMs or snapshots differ. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "cow-store/base/text.h"
#include "grpc-api/clients/cli/arguments/options.h"
#include "grpc-api/clients/cli/verbs/verbs.h"
#include "grpc-api/clients/common/output/difference.h"
#include "grpc-api/clients/common/output/json.h"
#include "grpc-api/clients/common/output/text.h"
#include "grpc-api/clients/common/rpc/rpc.h"

static bool show_difference(const Invocation *invocation, const Tine__V1__DiffRequest *request,
                            GError **error)
{
    g_autoptr(GString) packed = g_string_new(NULL);
    g_auto(Rpc) rpc = {.receive = difference_append_part, .data = packed};
    if (!rpc_ask(&rpc, BRANCHES, "Diff", &request->base, error) || !rpc_finish(&rpc, error))
        return false;
    auto_message Tine__V1__Difference *difference = difference_unpack(packed, error);
    if (!difference)
        return false;
    g_autofree char *text = invocation_has(invocation, "json")
                                ? json_format(&difference->base, false)
                                : difference_describe(difference);
    puts(text);
    return true;
}

/* A file or a pipe gets the exact bytes. For a terminal, control characters are escaped. */
static bool print_patch(const void *message, void *data, GError **error)
{
    const Tine__V1__PatchPart *part = message;
    ProtobufCBinaryData bytes = part->data;
    if (part->ignored_files > 0)
        text_report("left out %" PRIu64 " changed file%s that git ignores; --include-ignored "
                    "leaves out none",
                    part->ignored_files, part->ignored_files == 1 ? "" : "s");
    if (bytes.len == 0)
        return true;
    if (isatty(STDOUT_FILENO))
        text_print_lines("", bytes.data, bytes.len);
    else if (fwrite(bytes.data, bytes.len, 1, stdout) != 1)
        return fail_errno(error, "cannot write the patch");
    return true;
}

static bool show_patch(const Tine__V1__DiffRequest *request, GError **error)
{
    g_auto(Rpc) rpc = {.receive = print_patch};
    return rpc_ask(&rpc, BRANCHES, "Patch", &request->base, error) && rpc_finish(&rpc, error);
}

static bool diff_run(Invocation *invocation, GError **error)
{
    bool patch = invocation_has(invocation, "patch");
    if (patch && invocation_has(invocation, "json"))
        return invocation_misuse(invocation, error, "give either --patch or --json");
    Tine__V1__DiffRequest request = TINE__V1__DIFF_REQUEST__INIT;
    request.before = invocation->arguments[0];
    request.after = invocation->arguments[1];
    request.disk_only = invocation_has(invocation, "disk-only");
    request.include_ignored = invocation_has(invocation, "include-ignored");
    request.n_paths = invocation->count - 2;
    g_autofree ProtobufCBinaryData *paths = g_new(ProtobufCBinaryData, request.n_paths);
    for (size_t i = 0; i < request.n_paths; i++)
        paths[i] = bytes_of_text(invocation->arguments[i + 2]);
    request.paths = paths;
    if (!(patch ? show_patch(&request, error) : show_difference(invocation, &request, error)))
        return false;
    disk_only_report(invocation);
    return true;
}

const Command command_diff = {
    .name = "diff",
    .arguments = "REF REF [-- PATH...]",
    .summary = "Show how two VMs or snapshots differ in files, processes and ports",
    .example = "tine diff before dev --patch -- /src | git apply",
    .options = OPTIONS(OPTION("patch", 'p', NULL, "Print a patch, with names relative to PATH"),
                       OPTION("include-ignored", 0, NULL, "Put what git ignores in the patch too"),
                       &option_disk_only, &option_json),
    .least_arguments = 2,
    .most_arguments = SIZE_MAX,
    .run = diff_run,
};
