#include "grpc-api/clients/cli/verbs/policy.h"

#include <stdio.h>

#include "grpc-api/clients/cli/output/json.h"
#include "grpc-api/clients/cli/rpc.h"
#include "grpc-api/clients/cli/verbs/verbs.h"

const Option option_allow = {
    .name = "allow",
    .value = "HOST[:PORT]",
    .help = "Let it reach a name, *.wildcard, address, range, or public",
};
const Option option_secret = {
    .name = "secret",
    .value = "NAME@HOST",
    .help = "Put a secret into its HTTPS requests; with :PORT, HTTP too",
};
const Option option_pcap = {.name = "pcap", .help = "Keep a capture of its packets"};
const Option option_no_network = {
    .name = "no-network",
    .help = "Inherit no rules or secrets",
};

Tine__V1__Policy policy_from_options(Invocation *invocation)
{
    Tine__V1__Policy policy = TINE__V1__POLICY__INIT;
    policy.allow = invocation_texts(invocation, "allow", &policy.n_allow);
    policy.secrets = invocation_texts(invocation, "secret", &policy.n_secrets);
    policy.pcap = invocation_has(invocation, "pcap");
    return policy;
}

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
