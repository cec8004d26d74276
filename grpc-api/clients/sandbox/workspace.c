#include "grpc-api/clients/sandbox/workspace.h"

#include <fcntl.h>
#include <stdlib.h>

#include "cow-store/base/scope.h"
#include "cow-store/base/text.h"
#include "grpc-api/clients/common/copy/transfer.h"
#include "grpc-api/clients/common/copy/tree-path.h"
#include "grpc-api/clients/common/output/text.h"
#include "grpc-api/clients/common/rpc/rpc.h"
#include "grpc-api/clients/sandbox/apply.h"
#include "grpc-api/clients/sandbox/changes.h"
#include "grpc-api/clients/sandbox/credentials.h"

enum {
    CHUNK_BYTES = 64 * 1024
};

struct Workspace {
    char *path; /* the real one */
    int fd;
    const WorkspaceOptions *options;
    Selection *selection;
    Spool spool; /* open only if changes are to be applied */
    Manifest *sent;
    Manifest *received;
    GPtrArray *changes;
};

/* The spool is an unlinked file in the workspace, whose file system needs that space anyway. */
static bool spool_open(Workspace *workspace)
{
    g_autofree char *path = g_build_filename(workspace->path, ".tine-XXXXXX", NULL);
    workspace->spool.fd = mkostemp(path, O_CLOEXEC);
    return workspace->spool.fd >= 0 && unlink(path) == 0;
}

static bool select_files(Workspace *workspace, GError **error)
{
    const WorkspaceOptions *options = workspace->options;
    workspace->selection = selection_new(workspace->path, workspace->fd, &options->includes,
                                         &options->excludes, error);
    size_t count = workspace->selection ? selection_count_ignored(workspace->selection) : 0;
    if (count > 0)
        text_report("left out %zu path%s that git ignores; --include PATTERN sends more", count,
                    count == 1 ? "" : "s");
    return workspace->selection != NULL;
}

Workspace *workspace_open(const char *path, const WorkspaceOptions *options, GError **error)
{
    g_autoptr(Workspace) workspace = g_new(Workspace, 1);
    *workspace =
        (Workspace){.path = realpath(path, NULL), .fd = -1, .options = options, .spool.fd = -1};
    if (workspace->path)
        workspace->fd = open(workspace->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (workspace->fd < 0)
        fail_errno(error, "cannot use %s as the workspace", path);
    else if (options->applies && !spool_open(workspace))
        fail_errno(error, "cannot apply changes to %s", path);
    else if (!select_files(workspace, error))
        fail_context(error, "cannot tell what to send of %s", path);
    else
        return g_steal_pointer(&workspace);
    return NULL;
}

void workspace_free(Workspace *workspace)
{
    g_clear_pointer(&workspace->changes, g_ptr_array_unref);
    g_clear_pointer(&workspace->received, manifest_free);
    g_clear_pointer(&workspace->sent, manifest_free);
    g_clear_pointer(&workspace->selection, selection_free);
    fd_clear(&workspace->spool.fd);
    fd_clear(&workspace->fd);
    free(workspace->path);
    g_free(workspace);
}

/* Files that the VM's snapshot had there would look like changes that the command made. */
static bool guest_clear(const Tine__V1__Vm *vm, GError **error)
{
    Tine__V1__RemoveFileRequest request = TINE__V1__REMOVE_FILE_REQUEST__INIT;
    request.vm = vm->id;
    request.path = bytes_of_text(GUEST_WORKSPACE);
    request.recursive = true;
    g_autoptr(GError) failure = NULL;
    g_autoptr(ProtobufCMessage) removed = rpc_call(FILES, "Remove", &request.base, &failure);
    if (removed || failure->code == TINE_ERROR_NOT_FOUND)
        return true;
    g_propagate_error(error, g_steal_pointer(&failure));
    return false;
}

static bool transfer_into(Manifest *manifest, Transfer *transfer, GError **error)
{
    transfer->observer = manifest_add;
    transfer->observer_data = manifest;
    if (!transfer_run(transfer, error))
        return false;
    manifest_finish(manifest);
    transfer_report_skipped(transfer);
    return true;
}

typedef struct {
    const char *top;
    const GitGuard *guard;
    TreeSink sink;
    void *data;
    bool drops_content; /* the latest file has been sent already, without its credentials */
} Outgoing;

static TreeChoice choose(const char *path, const void *selection)
{
    return selection_sends(selection, path) ? TREE_TAKE : TREE_SKIP;
}

static bool send_cleaned(const Outgoing *outgoing, Tine__V1__FileInfo entry, const char *path,
                         GError **error)
{
    g_autoptr(GString) text = credentials_load_without(path, error);
    if (!text)
        return false;
    entry.size_bytes = text->len;
    Tine__V1__TreePart part = TINE__V1__TREE_PART__INIT;
    part.part_case = TINE__V1__TREE_PART__PART_ENTRY;
    part.entry = &entry;
    bool sent = outgoing->sink(&part, outgoing->data, error);
    part.part_case = TINE__V1__TREE_PART__PART_DATA;
    for (size_t done = 0; sent && done < entry.size_bytes; done += CHUNK_BYTES) {
        part.data = (ProtobufCBinaryData){MIN(entry.size_bytes - done, CHUNK_BYTES),
                                          (uint8_t *)text->str + done};
        sent = outgoing->sink(&part, outgoing->data, error);
    }
    return sent;
}

static bool on_part(const Tine__V1__TreePart *part, void *data, GError **error)
{
    Outgoing *outgoing = data;
    if (part->part_case != TINE__V1__TREE_PART__PART_ENTRY)
        return outgoing->drops_content || outgoing->sink(part, outgoing->data, error);
    g_autofree char *path = bytes_to_string(part->entry->path);
    g_autofree char *whole = g_build_filename(outgoing->top, path, NULL);
    outgoing->drops_content = part->entry->type == TINE__V1__FILE_TYPE__FILE_TYPE_FILE &&
                              git_guard_covers(outgoing->guard, path) &&
                              credentials_may_be_in(whole);
    return outgoing->drops_content ? send_cleaned(outgoing, *part->entry, whole, error)
                                   : outgoing->sink(part, outgoing->data, error);
}

/* As tree_walk(), but gives only what is selected, and git's files without their credentials. */
static bool walk_selection(void *walk_data, TreeSink sink, void *data, GError **error)
{
    const Workspace *workspace = walk_data;
    g_autoptr(GitGuard) guard = git_guard_new(workspace->path, workspace->selection);
    WalkOptions options = {.follow = true, .filter = &(TreeFilter){choose, workspace->selection}};
    return tree_walk(workspace->path, options, on_part,
                     &(Outgoing){workspace->path, guard, sink, data, false}, error);
}

bool workspace_send(Workspace *workspace, const Tine__V1__Vm *vm, GError **error)
{
    Transfer transfer = {
        .source = &(Location){workspace->path, NULL, workspace->path},
        .destination = &(Location){GUEST_WORKSPACE, vm->id, GUEST_WORKSPACE},
        .owner = "0:0",
        .walk = walk_selection,
        .walk_data = workspace,
    };
    workspace->sent = manifest_new(UINT64_MAX, NULL, NULL);
    return (guest_clear(vm, error) && transfer_into(workspace->sent, &transfer, error)) ||
           fail_context(error, "cannot copy the workspace in");
}

/* A guest can send without end, but can hold no more than its disk and its memory do. */
static Manifest *receive(Workspace *workspace, const Tine__V1__Vm *vm, const char *path,
                         const Manifest *known, GError **error)
{
    Spool *spool = workspace->spool.fd >= 0 ? &workspace->spool : NULL;
    uint64_t capacity = vm->machine ? vm->machine->disk_bytes + vm->machine->memory_bytes : 0;
    g_autoptr(Manifest) manifest =
        manifest_new(capacity - MIN(capacity, workspace->spool.size_bytes), spool, known);
    g_autofree char *whole = g_build_filename(GUEST_WORKSPACE, path, NULL);
    Transfer transfer = {.source = &(Location){whole, vm->id, whole}};
    return transfer_into(manifest, &transfer, error) ? g_steal_pointer(&manifest) : NULL;
}

/* A new hard link comes without content, and that of an unchanged file was not kept. */
static bool receive_missing(Workspace *workspace, const Tine__V1__Vm *vm, GError **error)
{
    for (size_t i = 0; workspace->spool.fd >= 0 && i < workspace->changes->len; i++) {
        const Change *change = workspace->changes->pdata[i];
        Item *wanted = change->after;
        if (change->reason || !wanted || wanted->is_spooled || wanted->size_bytes == 0)
            continue;
        g_autoptr(Manifest) single = receive(workspace, vm, change->path, NULL, error);
        if (!single)
            return false;
        const Item *item = manifest_find(single, "");
        if (!items_match(item, wanted))
            return fail(error, TINE_ERROR_FAILED, "%s is still being written", change->path);
        wanted->spool_offset = item->spool_offset;
    }
    return true;
}

static bool compare(Workspace *workspace, const Tine__V1__Vm *vm, GError **error)
{
    workspace->received = receive(workspace, vm, "", workspace->sent, error);
    if (!workspace->received)
        return false;
    if (!item_is_folder(manifest_find(workspace->received, "")))
        return fail(error, TINE_ERROR_FAILED, GUEST_WORKSPACE " is no longer a folder");
    g_autoptr(GitGuard) guard = git_guard_new(workspace->path, workspace->selection);
    workspace->changes = changes_find(workspace->sent, workspace->received, guard);
    return changes_protect_unsent(workspace->changes, workspace->selection,
                                  &workspace->options->excludes, error) &&
           receive_missing(workspace, vm, error);
}

GPtrArray *workspace_compare(Workspace *workspace, const Tine__V1__Vm *vm, GError **error)
{
    if (compare(workspace, vm, error))
        return workspace->changes;
    fail_context(error, "cannot read the workspace back");
    return NULL;
}

void workspace_apply(Workspace *workspace)
{
    changes_protect_rules(workspace->changes, workspace->path, workspace->selection,
                          workspace->received, &workspace->spool);
    changes_apply(workspace->changes, workspace->fd, &workspace->spool);
}
