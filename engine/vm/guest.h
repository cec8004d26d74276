/* What the engine asks of the agent to make a running guest ready. Calls block, and need the VM's
 * job lock. */
#pragma once

#include "engine/vm/vm.h"

/* A snapshot keeps the agent that it was taken with. This replaces one from an earlier release,
 * which ends its streams and keeps its processes. */
bool guest_upgrade_agent(Vm *vm, Task *task, GError **error);

/* Gives the guest the placeholders of the secrets in `policy`, and no others. */
bool guest_configure_secrets(Vm *vm, const Policy *policy, Task *task, GError **error);

typedef struct {
    /* For the hooks: "boot", "create", "resume" and so on. NULL leaves the guest as it was
     * captured, or one that boots before its init, and only waits for an answer. */
    const char *event;
    /* If set, the guest takes this name, and the VM's id as its machine-id. */
    const char *hostname;
    uint32_t tsc_khz;      /* the true rate under TCG; otherwise 0 */
    bool has_placeholders; /* for secrets, which the VM's policy may no longer have */
} GuestSetup;

/* Gives the guest its randomness, time, name and secrets. Then it ends a boot that is under way,
 * by starting the init, the hooks and the image's program. A boot that takes too long is left to go
 * on, since it is still a VM to use. */
bool guest_set_up(Vm *vm, const GuestSetup *setup, Task *task, GError **error);

/* Its last step, which leaves out secrets. Without an event, a boot stays as it is. */
bool guest_prepare(Vm *vm, Preparation *preparation, Task *task, GError **error);

/* For the boot that an image's VMs share. It goes as far as it can without starting anything of the
 * image's own, unless `prestart` is set, and returns once the guest is quiet. Sets `*timed_out` if
 * the boot did, or a unit in it. */
bool guest_boot_shared(Vm *vm, bool prestart, uint32_t tsc_khz, bool *timed_out, Task *task,
                       GError **error);

/* The step between vm_begin_start() and vm_finish_start(): waits for the agent, upgrades it, and
 * sets the guest up. `event` and `hostname` are as in a GuestSetup. */
bool guest_make_ready(Vm *vm, const Launch *launch, const char *event, const char *hostname,
                      Task *task, GError **error);

/* All three steps, for a VM that no other job can be waiting for. On failure it has no process. */
bool guest_start(Vm *vm, const Launch *launch, const char *event, const char *hostname, Task *task,
                 GError **error);
