/* Holding a running guest's RAM still. Calls block, and need the VM's turn. */
#pragma once

#include "engine/vm/vm.h"

/* From the return of this to vm_unpause(), nothing writes to the guest's RAM or its disk. */
bool vm_pause(Vm *vm, GError **error);

/* Follows every vm_pause(), even one that failed, and even if the VM has been halted since. */
bool vm_unpause(Vm *vm, GError **error);
