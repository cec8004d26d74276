/* cp and watch. cp only examines its two ends here; common/copy/ moves the files. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "cow-store/base/text.h"
#include "grpc-api/clients/cli/arguments/options.h"
#include "grpc-api/clients/cli/verbs/verbs.h"
#include "grpc-api/clients/common/copy/transfer.h"
#include "grpc-api/clients/common/copy/walker.h"
#include "grpc-api/clients/common/output/json.h"
#include "grpc-api/clients/common/output/text.h"
#include "grpc-api/clients/common/rpc/rpc.h"

typedef struct {
    Tine__V1__FileType type; /* unspecified if nothing is there */
    uint64_t size_bytes;
} PathStatus;

static bool location_stat(const Location *location, bool follow, PathStatus *found, GError **error)
{
    if (!location->vm) {
        struct stat status;
        if ((follow ? stat : lstat)(location->path, &status) < 0)
            return fail_errno(error, "cannot find %s", location->path);
        *found = (PathStatus){file_type_of(status.st_mode), (uint64_t)status.st_size};
        return true;
    }
    Tine__V1__StatRequest request = TINE__V1__STAT_REQUEST__INIT;
    request.vm = location->vm;
    request.path = bytes_of_text(location->path);
    request.follow = follow;
    auto_message Tine__V1__FileInfo *info = rpc_call(FILES, "Stat", &request.base, error);
    if (info)
        *found = (PathStatus){info->type, info->size_bytes};
    return info != NULL;
}

static Found path_status_kind(const PathStatus *found)
{
    if (found->type == TINE__V1__FILE_TYPE__FILE_TYPE_UNSPECIFIED)
        return FOUND_NOTHING;
    return found->type == TINE__V1__FILE_TYPE__FILE_TYPE_DIRECTORY ? FOUND_FOLDER : FOUND_OTHER;
}

static bool destination_stat(const Location *destination, PathStatus *found, GError **error)
{
    g_autoptr(GError) failure = NULL;
    if (!location_stat(destination, true, found, &failure) &&
        failure->code != (destination->vm ? TINE_ERROR_NOT_FOUND : TINE_ERROR_FILE_MISSING)) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return false;
    }
    /* An earlier run of this very command may have let a guest put the symlink there. */
    if (!destination->vm && path_status_kind(found) == FOUND_FOLDER &&
        g_file_test(destination->path, G_FILE_TEST_IS_SYMLINK))
        return fail(error, TINE_ERROR_DENIED,
                    "%s is a symlink; write %s/ to copy into the folder that it leads to",
                    destination->path, destination->path);
    return true;
}

static bool is_snapshot(const char *reference)
{
    auto_message Tine__V1__Resource *resource = rpc_inspect(reference, NULL);
    return resource && resource->kind_case == TINE__V1__RESOURCE__KIND_SNAPSHOT;
}

/* A source that must be extracted gets no Stat, since each look at it would start a VM. */
static bool source_stat(Transfer *transfer, GError **error)
{
    const Location *source = transfer->source;
    PathStatus found = {0};
    g_autoptr(GError) failure = NULL;
    if (!transfer->disk_only && location_stat(source, transfer->follow, &found, &failure)) {
        if (found.type == TINE__V1__FILE_TYPE__FILE_TYPE_FILE)
            transfer->expected_bytes = found.size_bytes;
        return true;
    }
    transfer->extracts = transfer->disk_only || (source->vm && is_snapshot(source->vm));
    if (!transfer->extracts)
        g_propagate_error(error, g_steal_pointer(&failure));
    return transfer->extracts;
}

static void transfer_report(const Invocation *invocation, const Transfer *transfer)
{
    transfer_report_skipped(transfer);
    disk_only_report(invocation);
    if (invocation_has(invocation, "json"))
        printf("{\n  \"entries\": %" PRIu64 ",\n  \"size_bytes\": %" PRIu64 "\n}\n",
               transfer->entries, transfer->size_bytes);
}

static bool cp_run(Invocation *invocation, GError **error)
{
    g_auto(Location) source = location_parse(invocation->arguments[0]);
    g_auto(Location) destination = location_parse(invocation->arguments[1]);
    if (!source.vm && !destination.vm)
        return invocation_misuse(invocation, error, "one side must be VM:PATH");
    if (g_str_equal(source.text, "-") || g_str_equal(destination.text, "-"))
        return invocation_misuse(invocation, error, "cp takes no '-', but 'tine exec' can run tar");

    Transfer transfer = {
        .source = &source,
        .follow = invocation_has(invocation, "follow-link"),
        .extras = true,
        .destination = &destination,
        .owner = invocation_text(invocation, "chown"),
        .disk_only = invocation_has(invocation, "disk-only"),
    };
    if (transfer.disk_only && !source.vm)
        return invocation_misuse(invocation, error, "with --disk-only, SRC must be REF:PATH");
    if (invocation_has(invocation, "chown") && (!destination.vm || !*transfer.owner))
        return invocation_misuse(invocation, error,
                                 "--chown needs a user, and a DST that is VM:PATH");
    PathStatus to = {0};
    if (!source_stat(&transfer, error) || !destination_stat(&destination, &to, error))
        return false;
    transfer.at_destination = path_status_kind(&to);
    if (!transfer_run(&transfer, error))
        return false;
    transfer_report(invocation, &transfer);
    return true;
}

const Command command_cp = {
    .name = "cp",
    .arguments = "SRC DST",
    .summary = "Copy a file or a folder; either side, or both, is VM:PATH; SRC may be a snapshot's",
    .example = "tine cp ./project dev:/src",
    .options = OPTIONS(
        OPTION("follow-link", 'L', NULL, "If SRC is a symlink, copy what it leads to"),
        OPTION("chown", 0, "USER[:GROUP]", "Give all that is copied to this user of the VM"),
        &option_disk_only, &option_json),
    .least_arguments = 2,
    .most_arguments = 2,
    .run = cp_run,
};

static bool on_file_event(const void *response, void *invocation, GError **error)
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
    g_auto(Rpc) rpc = {.receive = on_file_event, .data = invocation};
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
