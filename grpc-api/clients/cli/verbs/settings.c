/* policy and set: the verbs that change a VM's settings. */
#include <stdio.h>

#include "grpc-api/clients/cli/arguments/options.h"
#include "grpc-api/clients/cli/output/result.h"
#include "grpc-api/clients/cli/verbs/verbs.h"
#include "grpc-api/clients/common/output/json.h"
#include "grpc-api/clients/common/rpc/rpc.h"

static void policy_print(const Invocation *invocation, const Tine__V1__Policy *policy)
{
    if (invocation_has(invocation, "json")) {
        json_print(&policy->base);
        return;
    }
    for (size_t i = 0; i < policy->n_allow; i++)
        printf("allow %s\n", policy->allow[i]);
    for (size_t i = 0; i < policy->n_secrets; i++)
        printf("secret %s\n", policy->secrets[i]);
    if (policy->pcap)
        puts("pcap");
}

static bool policy_run(Invocation *invocation, GError **error)
{
    Tine__V1__Policy added = policy_from_options(invocation);
    Tine__V1__ChangePolicyRequest request = TINE__V1__CHANGE_POLICY_REQUEST__INIT;
    request.vm = invocation->arguments[0];
    request.add = &added;
    request.revoke = invocation_texts(invocation, "revoke", &request.n_revoke);
    auto_message Tine__V1__Vm *vm = rpc_call(VMS, "ChangePolicy", &request.base, error);
    if (vm && vm->policy)
        policy_print(invocation, vm->policy);
    return vm != NULL;
}

const Command command_policy = {
    .name = "policy",
    .arguments = "VM",
    .summary = "Change and show what a VM may reach",
    .example = "tine policy dev --allow github.com:443 --secret GH_TOKEN@github.com",
    .options = OPTIONS(POLICY_OPTIONS,
                       OPTION("revoke", 0, "RULE", "Take away a rule, a NAME@HOST, or pcap"),
                       &option_json),
    .least_arguments = 1,
    .most_arguments = 1,
    .run = policy_run,
};

static const struct {
    const Option *option;
    char *field;
} schedule_fields[] = {
    {&option_snapshot_every, "snapshot_every_ms"},
    {&option_keep_last, "keep_last"},
    {&option_keep_for, "keep_for_ms"},
    {&option_idle_suspend, "idle_suspend_ms"},
    {&option_delete_after, "delete_after_ms"},
};

static bool set_run(Invocation *invocation, GError **error)
{
    Tine__V1__Schedule schedule;
    char *clear[G_N_ELEMENTS(schedule_fields)];
    Tine__V1__ChangeScheduleRequest request = TINE__V1__CHANGE_SCHEDULE_REQUEST__INIT;
    request.vm = invocation->arguments[0];
    request.set = schedule_from_options(invocation, &schedule);
    request.clear = clear;
    for (size_t i = 0; i < G_N_ELEMENTS(schedule_fields); i++)
        if (schedule_option_is_off(invocation, schedule_fields[i].option))
            clear[request.n_clear++] = schedule_fields[i].field;
    if (!request.set && request.n_clear == 0)
        return invocation_misuse(invocation, error, "set needs an option to change");

    auto_message Tine__V1__Vm *vm = rpc_call(VMS, "ChangeSchedule", &request.base, error);
    if (vm)
        result_print(invocation, vm);
    return vm != NULL;
}

const Command command_set = {
    .name = "set",
    .arguments = "VM",
    .summary = "Change what the engine does to a VM by itself; 'off' clears an option",
    .example = "tine set dev --idle-suspend 10m --snapshot-every 1h --keep-for off",
    .options = OPTIONS(SCHEDULE_OPTIONS, &option_json),
    .least_arguments = 1,
    .most_arguments = 1,
    .run = set_run,
};
