/* From a VM without a process to one that is ready. Blocks. */
#pragma once

#include "engine/vm/vm.h"

typedef struct {
    /* For the guest's hooks: "create", "resume" and so on. NULL leaves the guest exactly as it was
     * captured, and only waits for an answer. */
    const char *event;
    /* If set, the guest takes this name, and the VM's id as its machine-id. */
    const char *hostname;
} Greeting;

/* Launches the VM on its disk and waits for it. On failure it has no process. */
bool vm_start(Vm *vm, const Launch *launch, const Greeting *greeting, Task *task, GError **error);
