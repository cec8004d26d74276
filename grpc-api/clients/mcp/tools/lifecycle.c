/* list, create, snapshot, fork, rollback and remove. */
#include "cow-store/base/quantity.h"
#include "grpc-api/clients/common/output/json.h"
#include "grpc-api/clients/mcp/tools/tool.h"

#define PARAMETER_NAME \
    OPTIONAL("name", TEXT, "A name for it, of letters, digits, -, _ and dots. Default: generated.")

static void vm_describe(GString *text, const Tine__V1__Vm *vm)
{
    static const Tine__V1__Policy no_policy = TINE__V1__POLICY__INIT;
    const Tine__V1__Policy *policy = vm->policy ?: &no_policy;
    g_string_append_printf(text, "vm %s: %s, image %s, %s", vm->name,
                           enum_word(&tine__v1__vm_state__descriptor, vm->state), vm->image,
                           policy->n_allow ? "may reach" : "no network");
    for (size_t i = 0; i < policy->n_allow; i++)
        g_string_append_printf(text, " %s", policy->allow[i]);
    for (size_t i = 0; i < policy->n_secrets; i++)
        g_string_append_printf(text, ", secret %s", policy->secrets[i]);
    if (*vm->failure)
        g_string_append_printf(text, " (%s)", vm->failure);
}

static void snapshot_describe(GString *text, const Tine__V1__Snapshot *snapshot)
{
    g_string_append_printf(text, "snapshot %s: of %s", snapshot->name,
                           *snapshot->vm ? snapshot->vm : snapshot->image);
}

static void add_new_vms(ToolCall *call, Tine__V1__Vm *const *vms, size_t count)
{
    g_autoptr(GString) text = g_string_new(NULL);
    for (size_t i = 0; i < count; i++) {
        permissions_add(call->permissions, vms[i]->id);
        g_string_append(text, i ? "\n" : "");
        vm_describe(text, vms[i]);
    }
    tool_print(call, "%s", text->str);
}

static bool list_run(ToolCall *call, GError **error)
{
    if (!permissions_list(call->permissions, RESOURCE_ANY, &call->resources, error))
        return false;
    g_autoptr(GString) text = g_string_new(NULL);
    for (size_t i = 0; i < call->resources.count; i++) {
        const Resource *resource = &call->resources.items[i];
        if (resource->vm)
            vm_describe(text, resource->vm);
        else
            snapshot_describe(text, resource->snapshot);
        g_string_append(text, resource->is_given ? ", given by the user\n" : "\n");
    }
    g_autofree char *images = g_strjoinv(", ", (char **)permissions_images(call->permissions));
    tool_print(call, "%simages: %s", text->str, images);
    return true;
}

const Tool tool_list = {
    .name = "list",
    .description = "List your VMs with what each may reach, your snapshots, and the images that "
                   "`create` takes. A suspended VM wakes when it is used.",
    .effect = EFFECT_READS,
    .parameters = (const Parameter[]){{0}},
    .run = list_run,
};

static bool create_run(ToolCall *call, GError **error)
{
    const char *image = argument_text(call->arguments, "image");
    image = *image ? image : "base";
    if (!g_strv_contains(permissions_images(call->permissions), image))
        return fail(error, TINE_ERROR_NOT_FOUND,
                    "you have no image named '%s'; `list` shows the images, and `fork` starts a "
                    "snapshot",
                    image);
    g_autofree char *source = g_strconcat("image/", image, NULL);
    Tine__V1__CreateRequest request = permissions_templates(call->permissions)->create;
    request.source = source;
    request.name = argument_text(call->arguments, "name");
    request.cpus = argument_number(call->arguments, "cpus");
    const char *memory = argument_text(call->arguments, "memory");
    if (*memory && !size_parse(memory, &request.memory_bytes, error))
        return false;
    auto_message Tine__V1__Vm *vm = rpc_call(VMS, "Create", &request.base, error);
    if (vm)
        add_new_vms(call, &vm, 1);
    return vm != NULL;
}

const Tool tool_create = {
    .name = "create",
    .description = "Start a new Linux VM from an image. The first use of an image, or of a size, "
                   "can take minutes. To start from a VM or a snapshot, use `fork`.",
    .effect = EFFECT_ADDS,
    .parameters = PARAMETERS(
        OPTIONAL("image", TEXT,
                 "base (Debian, the default), build (with compilers and git), browser (with "
                 "Chromium running, its DevTools on port 9222), or another that `list` shows."),
        PARAMETER_NAME, OPTIONAL("memory", TEXT, "Such as 2G. Default: 1G."),
        OPTIONAL("cpus", NUMBER, "Default: 1.", .least = 1, .most = 64)),
    .run = create_run,
};

static bool snapshot_run(ToolCall *call, GError **error)
{
    Tine__V1__TakeSnapshotRequest request = permissions_templates(call->permissions)->snapshot;
    request.vm = call->targets[0]->id;
    request.name = argument_text(call->arguments, "name");
    auto_message Tine__V1__Snapshot *snapshot = rpc_call(VMS, "TakeSnapshot", &request.base, error);
    if (!snapshot)
        return false;
    permissions_add(call->permissions, snapshot->id);
    g_autoptr(GString) text = g_string_new(NULL);
    snapshot_describe(text, snapshot);
    tool_print(call, "%s", text->str);
    return true;
}

const Tool tool_snapshot = {
    .name = "snapshot",
    .description = "Save a VM's whole state, files and running programs alike, for `rollback`, "
                   "`fork` or `diff`. The VM runs on.",
    .effect = EFFECT_ADDS,
    .parameters = PARAMETERS(REQUIRED("vm", VM, "The VM's name."), PARAMETER_NAME),
    .run = snapshot_run,
};

static bool fork_run(ToolCall *call, GError **error)
{
    const Resource *source = call->targets[0];
    auto_message Tine__V1__Policy *limited =
        permissions_limit_policy(call->permissions, &call->resources, source);
    Tine__V1__ForkRequest request = permissions_templates(call->permissions)->fork;
    request.source = source->id;
    request.count = argument_number(call->arguments, "count");
    *(request.count > 1 ? &request.prefix : &request.name) = argument_text(call->arguments, "name");
    request.no_network = limited != NULL;
    request.policy = limited;
    auto_message Tine__V1__ForkResponse *forks = rpc_call(VMS, "Fork", &request.base, error);
    if (forks)
        add_new_vms(call, forks->vms, forks->n_vms);
    return forks != NULL;
}

const Tool tool_fork = {
    .name = "fork",
    .description = "Start copies of a VM or a snapshot, with its files and running programs. Each "
                   "then goes its own way, and the source is not changed.",
    .effect = EFFECT_ADDS,
    .parameters = PARAMETERS(
        REQUIRED("source", VM_OR_SNAPSHOT, "The name of a VM or a snapshot."),
        OPTIONAL("count", NUMBER, "How many. Default: 1.", .least = 1, .most = 64),
        OPTIONAL("name", TEXT,
                 "The copy's name. Several are named NAME-1, NAME-2 and so on. Default: after "
                 "the source.")),
    .run = fork_run,
};

static bool rollback_run(ToolCall *call, GError **error)
{
    Tine__V1__RollbackRequest request = TINE__V1__ROLLBACK_REQUEST__INIT;
    request.vm = call->targets[0]->id;
    request.snapshot = call->targets[1]->id;
    auto_message Tine__V1__Vm *vm = rpc_call(VMS, "Rollback", &request.base, error);
    if (vm)
        tool_print(call, "%s now has the state of %s", vm->name, call->targets[1]->name);
    return vm != NULL;
}

const Tool tool_rollback = {
    .name = "rollback",
    .description = "Put a VM into the state of a snapshot, which may be of another VM. It keeps "
                   "its name and network. This also revives a VM that has failed or stopped. "
                   "Take a snapshot first if you may want the present state back.",
    .effect = EFFECT_CHANGES,
    .parameters = PARAMETERS(REQUIRED("vm", VM, "The VM's name."),
                             REQUIRED("snapshot", SNAPSHOT, "The snapshot's name.")),
    .run = rollback_run,
};

static bool remove_run(ToolCall *call, GError **error)
{
    const Resource *target = call->targets[0];
    if (target->is_given)
        return fail(error, TINE_ERROR_DENIED, "'%s' was given to you, so only the user removes it",
                    target->name);
    if (target->snapshot && target->snapshot->automatic)
        return fail(error, TINE_ERROR_DENIED,
                    "'%s' is kept for the user's undo, and goes by itself", target->name);
    Tine__V1__RemoveRequest request = TINE__V1__REMOVE_REQUEST__INIT;
    request.reference = target->id;
    request.force = true;
    auto_message Tine__V1__Resource *removed = rpc_call(VMS, "Remove", &request.base, error);
    if (removed)
        tool_print(call, "removed %s", target->name);
    return removed != NULL;
}

const Tool tool_remove = {
    .name = "remove",
    .description = "Delete a VM or a snapshot that you made, for good, even if it is running. Its "
                   "forks and snapshots stay.",
    .effect = EFFECT_CHANGES,
    .parameters = PARAMETERS(REQUIRED("name", VM_OR_SNAPSHOT, "The name of a VM or a snapshot.")),
    .run = remove_run,
};
