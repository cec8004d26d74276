/* list, create, snapshot, fork, rollback and remove. */
#include "cow-store/base/quantity.h"
#include "grpc-api/clients/cli/mcp/tools/table.h"
#include "grpc-api/clients/cli/output/json.h"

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

static void adopt_vms(Use *use, Tine__V1__Vm *const *vms, size_t count)
{
    g_autoptr(GString) text = g_string_new(NULL);
    for (size_t i = 0; i < count; i++) {
        guard_adopt(use->guard, vms[i]->id);
        g_string_append(text, i ? "\n" : "");
        vm_describe(text, vms[i]);
    }
    use_say(use, "%s", text->str);
}

static bool list_run(Use *use, GError **error)
{
    if (!guard_survey(use->guard, HOLDING_ANY, &use->reach, error))
        return false;
    g_autoptr(GString) text = g_string_new(NULL);
    for (size_t i = 0; i < use->reach.count; i++) {
        const Holding *holding = &use->reach.holdings[i];
        if (holding->vm)
            vm_describe(text, holding->vm);
        else
            snapshot_describe(text, holding->snapshot);
        g_string_append(text, holding->is_given ? ", given by the user\n" : "\n");
    }
    g_autofree char *images = g_strjoinv(", ", (char **)guard_images(use->guard));
    use_say(use, "%simages: %s", text->str, images);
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

static bool create_run(Use *use, GError **error)
{
    const char *image = argument_text(use->arguments, "image");
    image = *image ? image : "base";
    if (!g_strv_contains(guard_images(use->guard), image))
        return fail(error, TINE_ERROR_NOT_FOUND,
                    "you have no image named '%s'; `list` shows the images, and `fork` starts a "
                    "snapshot",
                    image);
    g_autofree char *source = g_strconcat("image/", image, NULL);
    Tine__V1__CreateRequest request = guard_templates(use->guard)->create;
    request.source = source;
    request.name = argument_text(use->arguments, "name");
    request.cpus = argument_number(use->arguments, "cpus");
    const char *memory = argument_text(use->arguments, "memory");
    if (*memory && !size_parse(memory, &request.memory_bytes, error))
        return false;
    auto_message Tine__V1__Vm *vm = rpc_call(VMS, "Create", &request.base, error);
    if (vm)
        adopt_vms(use, &vm, 1);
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

static bool snapshot_run(Use *use, GError **error)
{
    Tine__V1__TakeSnapshotRequest request = guard_templates(use->guard)->snapshot;
    request.vm = use->targets[0]->id;
    request.name = argument_text(use->arguments, "name");
    auto_message Tine__V1__Snapshot *snapshot = rpc_call(VMS, "TakeSnapshot", &request.base, error);
    if (!snapshot)
        return false;
    guard_adopt(use->guard, snapshot->id);
    g_autoptr(GString) text = g_string_new(NULL);
    snapshot_describe(text, snapshot);
    use_say(use, "%s", text->str);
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

static bool fork_run(Use *use, GError **error)
{
    const Holding *source = use->targets[0];
    auto_message Tine__V1__Policy *narrowed = guard_narrow(use->guard, &use->reach, source);
    Tine__V1__ForkRequest request = guard_templates(use->guard)->fork;
    request.source = source->id;
    request.count = argument_number(use->arguments, "count");
    *(request.count > 1 ? &request.prefix : &request.name) = argument_text(use->arguments, "name");
    request.no_network = narrowed != NULL;
    request.policy = narrowed;
    auto_message Tine__V1__ForkResponse *forks = rpc_call(VMS, "Fork", &request.base, error);
    if (forks)
        adopt_vms(use, forks->vms, forks->n_vms);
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

static bool rollback_run(Use *use, GError **error)
{
    Tine__V1__RollbackRequest request = TINE__V1__ROLLBACK_REQUEST__INIT;
    request.vm = use->targets[0]->id;
    request.snapshot = use->targets[1]->id;
    auto_message Tine__V1__Vm *vm = rpc_call(VMS, "Rollback", &request.base, error);
    if (vm)
        use_say(use, "%s now has the state of %s", vm->name, use->targets[1]->name);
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

static bool remove_run(Use *use, GError **error)
{
    const Holding *doomed = use->targets[0];
    if (doomed->is_given)
        return fail(error, TINE_ERROR_DENIED, "'%s' was given to you, so only the user removes it",
                    doomed->name);
    if (doomed->snapshot && doomed->snapshot->automatic)
        return fail(error, TINE_ERROR_DENIED,
                    "'%s' is kept for the user's undo, and goes by itself", doomed->name);
    Tine__V1__RemoveRequest request = TINE__V1__REMOVE_REQUEST__INIT;
    request.reference = doomed->id;
    request.force = true;
    auto_message Tine__V1__Resource *removed = rpc_call(VMS, "Remove", &request.base, error);
    if (removed)
        use_say(use, "removed %s", doomed->name);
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
