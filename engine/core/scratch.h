/* VMs and snapshots for an operation's own use, which the catalog does not list. A crash leaves
 * nothing of them that recovery and the collector do not remove. Calls block. */
#pragma once

#include "engine/core/core.h"
#include "engine/vm/guest.h"

/* Only its maker knows of it, so it has no job lock. */
typedef Vm ScratchVm;

/* With a disk over `tree`, and no network. */
ScratchVm *scratch_vm_new(Engine *engine, const Tree *tree, GError **error);

/* Removes it with its audit record. It also takes any other Vm that is in no table. */
void scratch_vm_free(ScratchVm *vm);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ScratchVm, scratch_vm_free)

/* The `notify` of a VM that nobody would resume: a stalled disk ends whatever waits on its link. */
void scratch_vm_fail_on_stall(Vm *vm, VmEvent event, void *data);

/* Starts it from a snapshot, with a disk if it has none. `event` and `hostname` are as in a
 * GuestSetup. Returns what it was started from. */
Launch *scratch_vm_start(ScratchVm *vm, Entry *snapshot, const char *event, const char *hostname,
                         Task *task, GError **error);

/* A scratch snapshot lasts for as long as its Entry is held. `source` is the VM's entry, or a draft
 * for a VM that has none. */
Entry *scratch_snapshot_capture(Engine *engine, Vm *vm, const Record__Entry *source,
                                GError **error);

/* `source` itself if it is a snapshot. Otherwise the present of that VM, which goes on as it was.
 */
Entry *scratch_snapshot_take(Engine *engine, Entry *source, Task *task, GError **error);
