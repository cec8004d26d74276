/* A new VM from the options of `create`, which `run` takes too. */
#pragma once

#include "grpc-api/clients/cli/arguments/options.h"
#include "grpc-api/clients/common/output/progress.h"
#include "grpc-api/clients/common/rpc/rpc.h"

extern const Option option_vm_name, option_memory, option_cpus, option_cpu, option_disk,
    option_accel, option_nested, option_cold;

#define CREATION_OPTIONS \
    &option_vm_name, &option_memory, &option_cpus, &option_cpu, &option_disk, &option_accel, \
        &option_nested, &option_cold, POLICY_OPTIONS, &option_no_network, \
        OPTION_LABEL("Add a label")

typedef struct {
    Rpc rpc;
    Progress *progress; /* from the first step on */
    Tine__V1__Vm *vm;
} Creation;

/* Calls `method` of Vms, and shows its progress until the VM is there. The call may still be open
 * then, so `creation` must stay where it is until it is cleared. */
bool creation_start(Creation *creation, Invocation *invocation, const char *method, char *source,
                    GError **error);
void creation_clear(Creation *creation);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Creation, creation_clear)
