#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cow-store/base/quantity.h"
#include "grpc-api/cli/branches/branches.h"
#include "grpc-api/cli/copy/transfer.h"
#include "grpc-api/cli/output/colour.h"
#include "grpc-api/cli/output/json.h"
#include "grpc-api/cli/output/text.h"
#include "grpc-api/cli/rpc.h"
#include "grpc-api/transport/message.h"

const Option option_disk_only = {
    .name = "disk-only",
    .help = "Read the disk through libguestfs, and run none of the guest's code",
};

void disk_only_report(const Invocation *invocation)
{
    if (invocation_has(invocation, "disk-only"))
        text_report("only the disk was read, so unsynced writes are not seen");
}

/* The first two columns. */
static void print_change(Tine__V1__Change change, const char *kind)
{
    Colour colour = change == TINE__V1__CHANGE__CHANGE_ADDED     ? COLOUR_GOOD
                    : change == TINE__V1__CHANGE__CHANGE_REMOVED ? COLOUR_BAD
                                                                 : COLOUR_DOUBTFUL;
    g_autofree char *word =
        g_strdup_printf("%-8s", enum_word(&tine__v1__change__descriptor, change));
    g_autofree char *painted = colour_paint(stdout, colour, word);
    printf("%s %-8s ", painted, kind);
}

/* What changed, unless it is only the content. */
static void print_attributes(const Tine__V1__FileDifference *file)
{
    const Tine__V1__FileInfo *before = file->before, *after = file->after;
    if (before->type != after->type) {
        printf("  (%s to %s)", enum_word(&tine__v1__file_type__descriptor, before->type),
               enum_word(&tine__v1__file_type__descriptor, after->type));
        return;
    }
    bool same_owner = before->uid == after->uid && before->gid == after->gid;
    if (file->content_differs && (before->mode != after->mode || !same_owner))
        printf("  (content)");
    if (before->mode != after->mode)
        printf("  (mode %o to %o)", before->mode, after->mode);
    if (!same_owner)
        printf("  (owner %u:%u to %u:%u)", before->uid, before->gid, after->uid, after->gid);
}

static void print_file(const Tine__V1__FileDifference *file)
{
    const Tine__V1__FileInfo *info = file->after ?: file->before;
    bool is_folder = info && info->type == TINE__V1__FILE_TYPE__FILE_TYPE_DIRECTORY;
    g_autofree char *path = text_escape(file->path.data, file->path.len);
    print_change(file->change, "file");
    printf("%s%s", path, is_folder && file->path.len > 1 ? "/" : "");
    if (file->before && file->after)
        print_attributes(file);
    putchar('\n');
}

static void print_difference(const Tine__V1__Difference *difference)
{
    for (size_t i = 0; i < difference->n_files; i++)
        print_file(difference->files[i]);
    for (size_t i = 0; i < difference->n_processes; i++) {
        const Tine__V1__ProcessDifference *process = difference->processes[i];
        g_autofree char *command = text_escape(process->command.data, process->command.len);
        print_change(process->change, "process");
        printf("%d %s\n", process->pid, command);
    }
    for (size_t i = 0; i < difference->n_ports; i++) {
        const Tine__V1__PortDifference *port = difference->ports[i];
        bool is_ipv6 = strchr(port->address, ':');
        g_autofree char *text = g_strdup_printf(is_ipv6 ? "%s [%s]:%u" : "%s %s:%u", port->protocol,
                                                port->address, port->port);
        print_change(port->change, "port");
        text_print(text);
    }
    g_autofree char *memory = size_format(difference->memory_bytes);
    g_autofree char *disk = size_format(difference->disk_bytes);
    printf("%s of memory and %s of disk differ\n", memory, disk);
}

/* In protobuf, to concatenate is to merge. */
static bool gather_part(const void *part, void *data, GError **error)
{
    GString *packed = data;
    size_t start = packed->len;
    g_string_set_size(packed, start + protobuf_c_message_get_packed_size(part));
    protobuf_c_message_pack(part, (uint8_t *)packed->str + start);
    return true;
}

static bool show_difference(const Invocation *invocation, const Tine__V1__DiffRequest *request,
                            GError **error)
{
    g_autoptr(GString) packed = g_string_new(NULL);
    g_auto(Rpc) rpc = {.receive = gather_part, .data = packed};
    if (!rpc_ask(&rpc, BRANCHES, "Diff", &request->base, error) || !rpc_finish(&rpc, error))
        return false;
    g_autoptr(ProtobufCMessage) difference = message_unpack(
        &tine__v1__difference__descriptor, (const uint8_t *)packed->str, packed->len, error);
    if (!difference)
        return false;
    if (invocation_has(invocation, "json"))
        json_print(difference);
    else
        print_difference((const Tine__V1__Difference *)difference);
    return true;
}

/* A file or a pipe gets the very bytes, and a terminal none that it would obey. */
static bool print_patch(const void *message, void *data, GError **error)
{
    ProtobufCBinaryData bytes = ((const Tine__V1__PatchPart *)message)->data;
    if (isatty(STDOUT_FILENO))
        text_print_lines("", bytes.data, bytes.len);
    else if (bytes.len > 0 && fwrite(bytes.data, bytes.len, 1, stdout) != 1)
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
    request.n_paths = invocation->count - 2;
    g_autofree ProtobufCBinaryData *paths = g_new(ProtobufCBinaryData, request.n_paths);
    for (size_t i = 0; i < request.n_paths; i++)
        paths[i] = path_bytes(invocation->arguments[i + 2]);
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
                       &option_disk_only, &option_json),
    .least_arguments = 2,
    .most_arguments = SIZE_MAX,
    .run = diff_run,
};
