/* From a VM without a process to one that is ready. Blocks. */
#pragma once

#include "engine/core/lock.h"
#include "engine/vm/vm.h"

/* How long a guest may keep a snapshot waiting. A boot or a shutdown gets longer, since a snapshot
 * would catch it half done. */
enum {
    ANSWER_PATIENCE_MS = 2 * 1000,
    POWER_PATIENCE_MS = 30 * 1000,
};

typedef struct {
    /* For the guest's hooks: "create", "resume" and so on. NULL leaves the guest as it was
     * captured, or one that boots before its init, and only waits for an answer. */
    const char *event;
    /* If set, the guest takes this name, and the VM's id as its machine-id. */
    const char *hostname;
    /* If set, this is lent while the guest is slow to answer. */
    Turn *turn;
} Greeting;

/* Launches the VM on its disk and waits for it. On failure it has no process. */
bool vm_start(Vm *vm, const Launch *launch, const Greeting *greeting, Task *task, GError **error);
