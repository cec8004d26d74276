/* create, snapshot, fork, rollback and undo: the verbs that add to the lineage. */
#include "grpc-api/clients/cli/arguments/options.h"
#include "grpc-api/clients/cli/output/result.h"
#include "grpc-api/clients/cli/verbs/creation.h"
#include "grpc-api/clients/cli/verbs/verbs.h"
#include "grpc-api/clients/common/rpc/rpc.h"

static bool call_and_print(const Invocation *invocation, const char *method,
                           const ProtobufCMessage *request, GError **error)
{
    g_autoptr(ProtobufCMessage) result = rpc_call(VMS, method, request, error);
    if (result)
        result_print(invocation, result);
    return result != NULL;
}

static bool create_run(Invocation *invocation, GError **error)
{
    g_auto(Creation) creation = {0};
    char *source = invocation->count ? invocation->arguments[0] : "";
    if (!creation_start(&creation, invocation, "CreateWithProgress", source, error))
        return false;
    result_print(invocation, creation.vm);
    return rpc_finish(&creation.rpc, error);
}

const Command command_create = {
    .name = "create",
    .arguments = "[REF]",
    .summary = "Start a VM from an image (default: base) or a snapshot",
    .example = "tine create --name dev --memory 2G --cpus 2",
    .options = OPTIONS(CREATION_OPTIONS, SCHEDULE_OPTIONS, &option_json),
    .most_arguments = 1,
    .run = create_run,
};

static bool snapshot_run(Invocation *invocation, GError **error)
{
    Tine__V1__TakeSnapshotRequest request = TINE__V1__TAKE_SNAPSHOT_REQUEST__INIT;
    request.vm = invocation->arguments[0];
    request.name = invocation_text(invocation, "name");
    invocation_put_pairs(invocation, &request.base, "labels", "label");
    return call_and_print(invocation, "TakeSnapshot", &request.base, error);
}

const Command command_snapshot = {
    .name = "snapshot",
    .arguments = "VM",
    .summary = "Capture a VM's memory and disk while it runs on",
    .example = "tine snapshot dev --name before-upgrade",
    .options = OPTIONS(OPTION("name", 0, "NAME", "Its name (default: generated)"),
                       OPTION_LABEL("Add a label to those of the VM"), &option_json),
    .least_arguments = 1,
    .most_arguments = 1,
    .run = snapshot_run,
};

static bool fork_run(Invocation *invocation, GError **error)
{
    Tine__V1__ForkRequest request = TINE__V1__FORK_REQUEST__INIT;
    request.source = invocation->arguments[0];
    request.count = (uint32_t)invocation_number(invocation, "count");
    request.name = invocation_text(invocation, "name");
    request.prefix = invocation_text(invocation, "prefix");
    request.exact = invocation_has(invocation, "exact");
    Tine__V1__Policy policy = policy_from_options(invocation);
    request.policy = &policy;
    request.no_network = invocation_has(invocation, "no-network");
    Tine__V1__Schedule schedule;
    request.schedule = schedule_from_options(invocation, &schedule);
    request.no_idle_suspend = schedule_option_is_off(invocation, &option_idle_suspend);
    invocation_put_pairs(invocation, &request.base, "labels", "label");
    if (*request.name && (*request.prefix || request.count > 1))
        return invocation_misuse(invocation, error,
                                 "--name is for a single fork, and --prefix for any number");

    auto_message Tine__V1__ForkResponse *forks = rpc_call(VMS, "Fork", &request.base, error);
    if (forks)
        result_print_all(invocation, forks->vms, forks->n_vms);
    return forks != NULL;
}

const Command command_fork = {
    .name = "fork",
    .arguments = "REF",
    .summary = "Start running copies of a VM or a snapshot",
    .example = "tine fork dev -n 4 --prefix try",
    .options = OPTIONS(
        OPTION("count", 'n', "N", "How many (default: 1); all start, or none remain", count_parse),
        OPTION("name", 0, "NAME", "The name of a single fork"),
        OPTION("prefix", 0, "P", "Name them P-1, P-2 and so on (default: the source's name)"),
        OPTION("exact", 0, NULL, "Leave clock, randomness and identity as captured"),
        POLICY_OPTIONS, &option_no_network, SCHEDULE_OPTIONS,
        OPTION_LABEL("Add a label to those of the source"), &option_json),
    .least_arguments = 1,
    .most_arguments = 1,
    .run = fork_run,
};

static bool rollback_run(Invocation *invocation, GError **error)
{
    Tine__V1__RollbackRequest request = TINE__V1__ROLLBACK_REQUEST__INIT;
    request.vm = invocation->arguments[0];
    request.snapshot = invocation->arguments[1];
    request.discard = invocation_has(invocation, "discard");
    return call_and_print(invocation, "Rollback", &request.base, error);
}

const Command command_rollback = {
    .name = "rollback",
    .arguments = "VM SNAPSHOT",
    .summary = "Put a snapshot's state under a VM's name, ports and policy",
    .example = "tine rollback dev before-upgrade",
    .options = OPTIONS(
        OPTION("discard", 0, NULL, "Take no snapshot first, so that undo cannot reverse it"),
        &option_json),
    .least_arguments = 2,
    .most_arguments = 2,
    .run = rollback_run,
};

static bool undo_run(Invocation *invocation, GError **error)
{
    Tine__V1__UndoRequest request = TINE__V1__UNDO_REQUEST__INIT;
    request.vm = invocation->arguments[0];
    return call_and_print(invocation, "Undo", &request.base, error);
}

const Command command_undo = {
    .name = "undo",
    .arguments = "VM",
    .summary = "Go back to a VM's latest checkpoint, or reverse its latest rollback",
    .example = "tine undo dev",
    .options = OPTIONS(&option_json),
    .least_arguments = 1,
    .most_arguments = 1,
    .run = undo_run,
};
