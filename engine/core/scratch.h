/* VMs, snapshots and folders for an operation's own use, which the catalog does not list. A crash
 * leaves nothing of them that recovery and the collector do not remove. Calls block. */
#pragma once

#include "engine/core/core.h"
#include "engine/link/link.h"
#include "engine/vm/guest.h"

/* Only its maker knows of it, so it has no job lock. Nobody would resume one whose disk stalls, so
 * once it is started here, a stall ends whatever waits on its link. */
typedef Vm ScratchVm;

/* With a disk over `tree`, and no network. */
ScratchVm *scratch_vm_new(Engine *engine, const Tree *tree, GError **error);

/* With no disk yet. Its audit record continues that of `snapshot`, and names `parent_name`. */
ScratchVm *scratch_vm_new_fork(Engine *engine, Entry *snapshot, const char *parent_name,
                               const char *name, Policy *policy, GError **error);

/* Removes it with its audit record. It also takes any other Vm that is in no table. */
void scratch_vm_free(ScratchVm *vm);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ScratchVm, scratch_vm_free)

/* The `notify` that ends those waits, for one that is started elsewhere. */
void scratch_vm_fail_on_stall(Vm *vm, VmEvent event, void *data);

/* Makes one and boots it. `event` is as in a GuestSetup. The caller frees `*launch` either way. */
ScratchVm *scratch_vm_boot(Engine *engine, const Record__Profile *profile, const Tree *disk,
                           const char *event, Launch **launch, Task *task, GError **error);

/* Starts it from a snapshot, with a disk if it has none. `event` and `hostname` are as in a
 * GuestSetup. Returns what it was started from. */
Launch *scratch_vm_start(ScratchVm *vm, Entry *snapshot, const char *event, const char *hostname,
                         Task *task, GError **error);

/* Starts a command. The stream's messages are ProcessEvents. */
BlockingStream *scratch_vm_exec(ScratchVm *vm, Agent__Start *start, Task *task, GError **error);

/* A scratch snapshot lasts for as long as its Entry is held. `source` is the VM's entry, or a draft
 * for a VM that has none. */
Entry *scratch_snapshot_capture(Engine *engine, Vm *vm, const Record__Entry *source,
                                GError **error);

/* `source` itself if it is a snapshot. Otherwise the present of that VM, which goes on as it was.
 */
Entry *scratch_snapshot_take(Engine *engine, Entry *source, Task *task, GError **error);

/* The path of a new, private folder in the home. Freeing it removes the folder. */
typedef char ScratchFolder;
ScratchFolder *scratch_folder_new(Engine *engine, GError **error);
void scratch_folder_free(ScratchFolder *folder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ScratchFolder, scratch_folder_free)
