/* diff and explore. */
#include <inttypes.h>

#include "cow-store/base/text.h"
#include "grpc-api/clients/common/output/difference.h"
#include "grpc-api/clients/common/output/json.h"
#include "grpc-api/clients/common/rpc/rpc.h"
#include "grpc-api/clients/mcp/tools/tool.h"

enum {
    TRIES_MAX = 64
};

static bool size_check(const GString *received, GError **error)
{
    return received->len <= OUTPUT_BYTES_MAX ||
           fail(error, TINE_ERROR_EXHAUSTED, "the difference is over %d MiB; give fewer paths",
                OUTPUT_BYTES_MAX >> 20);
}

typedef struct {
    GString *bytes;
    uint64_t ignored_files;
} DiffOutput;

static bool on_difference(const void *part, void *data, GError **error)
{
    GString *received = ((DiffOutput *)data)->bytes;
    return difference_append_part(part, received, error) && size_check(received, error);
}

static bool on_patch(const void *message, void *data, GError **error)
{
    const Tine__V1__PatchPart *part = message;
    DiffOutput *output = data;
    output->ignored_files += part->ignored_files;
    g_string_append_len(output->bytes, (const char *)part->data.data, (gssize)part->data.len);
    return size_check(output->bytes, error);
}

static bool print_difference(ToolCall *call, const GString *received, GError **error)
{
    auto_message Tine__V1__Difference *difference = difference_unpack(received, error);
    if (!difference)
        return false;
    g_autofree char *text = difference_describe(difference);
    tool_print(call, "%s", text);
    return true;
}

static bool diff_run(ToolCall *call, GError **error)
{
    Tine__V1__DiffRequest request = TINE__V1__DIFF_REQUEST__INIT;
    request.before = call->targets[0]->id;
    request.after = call->targets[1]->id;
    g_autofree char **texts = argument_texts(call->arguments, "paths", &request.n_paths);
    g_autofree ProtobufCBinaryData *paths = g_new(ProtobufCBinaryData, request.n_paths);
    for (size_t i = 0; i < request.n_paths; i++)
        paths[i] = bytes_of_text(texts[i]);
    request.paths = paths;
    request.include_ignored = argument_flag(call->arguments, "include_ignored");

    bool wants_patch = argument_flag(call->arguments, "patch");
    g_autoptr(GString) received = g_string_new(NULL);
    DiffOutput output = {.bytes = received};
    g_auto(Rpc) rpc = {.receive = wants_patch ? on_patch : on_difference, .data = &output};
    if (!rpc_ask(&rpc, BRANCHES, wants_patch ? "Patch" : "Diff", &request.base, error) ||
        !rpc_finish(&rpc, error))
        return false;
    if (!wants_patch)
        return print_difference(call, received, error);
    if (output.ignored_files > 0)
        tool_print(call, "[changed files left out because git ignores them: %" G_GUINT64_FORMAT "]",
                   output.ignored_files);
    if (received->len == 0)
        tool_print(call, "[an empty patch]");
    tool_print_bytes(call, received->str, received->len, PAGE_BYTES);
    return true;
}

const Tool tool_diff = {
    .name = "diff",
    .description = "Show the files, processes and listening ports that differ between two VMs or "
                   "snapshots. To see what a step changed, take a snapshot before it.",
    .effect = EFFECT_READS,
    .parameters = PARAMETERS(
        REQUIRED("before", VM_OR_SNAPSHOT, "The name of a VM or a snapshot."),
        REQUIRED("after", VM_OR_SNAPSHOT, "The name of another."),
        OPTIONAL("paths", TEXTS, "The files and folders to compare. Default: all.", .most = 256),
        OPTIONAL("patch", FLAG,
                 "Return the files' changes as a patch for `git apply`, with names relative to "
                 "the folder that has all the paths."),
        OPTIONAL("include_ignored", FLAG, "Put the files that git ignores in the patch too.")),
    .run = diff_run,
};

/* The engine gives only the snapshot's name, and permissions go by id. */
static bool add_kept_snapshot(ToolCall *call, const char *name, GError **error)
{
    if (!*name)
        return true;
    g_autofree char *reference = g_strconcat("snapshot/", name, NULL);
    auto_message Tine__V1__Resource *found = rpc_inspect(reference, error);
    if (found && found->kind_case == TINE__V1__RESOURCE__KIND_SNAPSHOT)
        permissions_add(call->permissions, found->snapshot->id);
    return found != NULL;
}

static void print_branch(ToolCall *call, const Tine__V1__Branch *branch, size_t shown_bytes)
{
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_printf(text, "try %u: %s in %.2f s", branch->number,
                    enum_word(&tine__v1__branch_status__descriptor, branch->status),
                    (double)branch->elapsed_ms / 1000);
    if (branch->scored_case)
        g_string_append_printf(text, ", score %.15g", branch->score);
    if (*branch->snapshot)
        g_string_append_printf(text, ", kept as snapshot %s", branch->snapshot);
    if (*branch->detail)
        g_string_append_printf(text, " (%s)", branch->detail);
    if (branch->dropped_bytes)
        g_string_append_printf(text, "; the first %" PRIu64 " bytes of its output were not kept",
                               branch->dropped_bytes);
    tool_print(call, "[%s]", text->str);
    tool_print_bytes(call, branch->output.data, branch->output.len, shown_bytes);
}

static bool print_exploration(ToolCall *call, const Tine__V1__Exploration *exploration,
                              GError **error)
{
    for (size_t i = 0; i < exploration->n_branches; i++) {
        print_branch(call, exploration->branches[i], PAGE_BYTES / exploration->n_branches);
        if (!add_kept_snapshot(call, exploration->branches[i]->snapshot, error))
            return false;
    }
    if (exploration->promoted)
        tool_print(call, "[%s now has the state of try %u; snapshot %s has its state from before]",
                   call->targets[0]->name, exploration->branches[0]->number, exploration->replaced);
    else if (argument_flag(call->arguments, "promote"))
        tool_print(call, "[none passed, so %s is as it was]", call->targets[0]->name);
    return add_kept_snapshot(call, exploration->replaced, error);
}

static bool explore_run(ToolCall *call, GError **error)
{
    const Resource *source = call->targets[0];
    auto_message Tine__V1__Policy *limited =
        permissions_limit_policy(call->permissions, &call->resources, source);
    Tine__V1__BranchOptions options = TINE__V1__BRANCH_OPTIONS__INIT;
    options.directory = argument_text(call->arguments, "directory");
    options.user = argument_text(call->arguments, "user");
    options.timeout_ms = tool_timeout_ms(call);
    options.no_network = limited != NULL;
    options.policy = limited;

    Tine__V1__ExploreRequest request = TINE__V1__EXPLORE_REQUEST__INIT;
    g_autofree char **tries = argument_texts(call->arguments, "tries", &request.n_tries);
    request.source = source->id;
    request.tries = tries;
    request.check = argument_text(call->arguments, "check");
    request.score = argument_text(call->arguments, "score");
    request.options = &options;
    request.keep = argument_number(call->arguments, "keep");
    request.first = argument_flag(call->arguments, "first");
    request.promote = argument_flag(call->arguments, "promote");
    auto_message Tine__V1__Exploration *exploration =
        rpc_call(BRANCHES, "Explore", &request.base, error);
    return exploration && print_exploration(call, exploration, error);
}

const Tool tool_explore = {
    .name = "explore",
    .description = "Try several commands side by side, each under `sh -c` in its own fork of a VM "
                   "or snapshot. Returns their output, best first: passes, then by score, then by "
                   "time. The forks are removed, and the source is unchanged unless you promote.",
    .effect = EFFECT_RUNS,
    .parameters = PARAMETERS(
        REQUIRED("source", VM_OR_SNAPSHOT, "The name of a VM or a snapshot."),
        REQUIRED("tries", TEXTS, "One command for each fork. They are numbered from 1.",
                 .most = TRIES_MAX),
        OPTIONAL("check", TEXT,
                 "A command that runs next, and passes the try by exiting with 0. Without it, the "
                 "try's own status decides."),
        OPTIONAL("score", TEXT,
                 "A command that runs last, and prints a number as its last line. Higher is "
                 "better."),
        OPTIONAL("keep", NUMBER, "Keep snapshots of this many of the best.", .most = TRIES_MAX),
        OPTIONAL("first", FLAG, "Stop the others once one has passed."),
        OPTIONAL("promote", FLAG, "Put the source VM into the state of the best, if that passed."),
        COMMAND_PARAMETERS),
    .run = explore_run,
};
