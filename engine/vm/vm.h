/* The live side of a VM. Its link, console, network, disk and forwards are its own for as long as
 * it exists, and QEMU processes come and go beneath them. What must last is in its entry in the
 * catalog, which is the caller's to commit.
 *
 * Calls block, and need the VM's job lock (core/lock.h), unless they say otherwise. */
#pragma once

#include <stdatomic.h>

#include "cow-store/disk/disk.h"
#include "engine/link/link.h"
#include "engine/vm/console.h"
#include "engine/vm/launch.h"

/* docs/internals/architecture.md has the table of transitions. */
typedef enum {
    VM_NEW, /* just made, or found in the catalog by an engine that is starting */

    /* Between jobs, a VM has the one of these that its entry has. */
    VM_RUNNING, /* the only state in which a command reaches the guest without a job */
    VM_SUSPENDED,
    VM_DOZING, /* suspended without being asked: see entry_is_dozing() */
    VM_STOPPED,
    VM_FAILED,

    /* These last no longer than the job that enters them. */
    VM_STARTING, /* its guest has yet to become ready */
    VM_STARTED,  /* it is ready, but its entry may not say so yet */
    VM_SUSPENDING,
    VM_STOPPING,
    VM_ROLLING_BACK,

    VM_EXITED, /* it has no process any more, but its entry may not say what it is now */
} VmState;

typedef enum {
    VM_EVENT_EXITED,
    VM_EVENT_DISK_STALLED,
    VM_EVENT_WAKE_REQUESTED,
    VM_EVENT_OLD_AGENT, /* it was adopted with one */
    VM_EVENT_MOVE_PLANNED,
} VmEvent;

typedef struct Vm Vm;

/* Runs on any thread. It must not block, and may use the link only for VM_EVENT_DISK_STALLED. */
typedef void (*VmEventFunc)(Vm *vm, VmEvent event, void *data);

struct Vm {
    /* Any thread that has a reference may use these. */
    char *id;
    Link *link;
    Console *console;
    Trail *trail;
    atomic_bool has_old_agent;    /* it was adopted with one, which is yet to be upgraded */
    atomic_bool has_planned_move; /* set with that of its process */

    Platform *platform;
    VmEventFunc notify; /* may be NULL */
    void *notify_data;
    QemuProcess *process;
    const Launch *launch; /* what it is starting from, from vm_begin_start() to vm_finish_start() */
    MachineEnd last_end;  /* how its last process ended, while it has none */
    Network *network;
    bool holds_network; /* its guest's frames wait, for the VM that takes the guest over */
    Policy *policy;
    char *disk_id;
    Disk *disk;
    GHashTable *forwards; /* address -> Forward */
};

typedef struct {
    const char *id;
    const char *name;
    Policy *policy;
    const TrailOrigin *origin; /* of its audit record, if that is new; may be NULL */
} VmSpec;

Vm *vm_new(Platform *platform, const VmSpec *spec, VmEventFunc notify, void *data, GError **error);

/* Each of these two takes the maker's reference. The first leaves the process and the disk for the
 * next engine. The second, for a VM that no entry names, removes them. */
void vm_close(Vm *vm);
void vm_discard(Vm *vm);

/* Any thread may call the functions from here to vm_cut_power(), and they do not block. */

Vm *vm_ref(Vm *vm);
void vm_unref(Vm *vm);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Vm, vm_unref)

VmState vm_state(Vm *vm);

/* Whether QEMU has paused the guest over a disk request that failed. That can happen in any state
 * that has a process, and does not change the state. */
bool vm_is_stalled(Vm *vm);

/* A constant that says why the disk keeps the guest paused, or NULL. */
const char *vm_pause_reason(Vm *vm);

/* What its memory image held at the end of the latest job; of size 0 if it had no process. */
Tree vm_mapped_image(Vm *vm);

/* These two are those of the machine, if the VM has a process. */
bool vm_check_not_frozen(Vm *vm, GError **error);
void vm_cut_power(Vm *vm);

/* The one place where a VM's state changes. A process can end at any moment, so a state that needs
 * one does not replace VM_EXITED. Any other transition that the table lacks is our own mistake. */
void vm_transition(Vm *vm, VmState next);

/* Goes to the state that its committed record has, unless the process has ended since. */
void vm_follow_record(Vm *vm, const Record__Vm *record);

void vm_notify(Vm *vm, VmEvent event);

/* Applies to its network at once. */
void vm_set_policy(Vm *vm, Policy *policy);

/* Whether its policy has any. */
bool vm_has_secrets(const Vm *vm);

/* Gives a VM that has none a live disk: a new one over a committed tree, or the one it had. A new
 * one needs disk_wait_durable() before an entry names it. */
bool vm_create_disk(Vm *vm, const Tree *tree, GError **error);
bool vm_open_disk(Vm *vm, const char *disk_id, GError **error);

/* Once no entry names the disk, and no process runs. */
void vm_delete_disk(Vm *vm);

/* Lets a guest whose disk has stalled try the request again. One that is being stopped gets room
 * from the store's reserve for it. */
bool vm_retry_disk(Vm *vm, GError **error);

/* Starts a process on the VM's disk. The guest is then running, but has yet to answer. */
bool vm_begin_start(Vm *vm, const Launch *launch, Task *task, GError **error);

/* A paused guest with its process and disk, which belongs to no VM. */
typedef struct {
    QemuProcess *process;
    char *disk_id;
    Disk *disk;
} ParkedGuest;

/* Pauses the guest of a VM that `holds_network`, and takes it out. */
ParkedGuest *vm_park(Vm *vm, GError **error);

/* Ends the process and removes the disk. */
void parked_guest_discard(ParkedGuest *guest);

/* As vm_begin_start(), for a VM with no disk. It takes `guest`, which came from `launch`. */
bool vm_begin_start_parked(Vm *vm, ParkedGuest *guest, const Launch *launch, GError **error);

/* Unless the guest is `ready`, this ends the process, and improves `*error`, which is set. */
bool vm_finish_start(Vm *vm, bool ready, GError **error);

/* Takes over the process that an earlier engine left and lets it run, or else sets `last_end`. A
 * failure leaves the process as it is. */
bool vm_adopt(Vm *vm, const Record__Vm *record, GError **error);

/* How its process has ended, or MACHINE_RUNNING. */
MachineEnd vm_check_end(Vm *vm);

/* The same, once it has ended, `task` is cancelled or `timeout_ms` have passed. */
MachineEnd vm_await_end(Vm *vm, unsigned timeout_ms, Task *task);

/* "the guest's kernel panicked" and so on. Free with g_free(). */
char *vm_describe_end(Vm *vm, MachineEnd end);

/* Ends the process, if there is one. Streams end with `reason`, such as "the VM was stopped".
 * Without one they wait for the next process, which must be restored from a capture that is still
 * held. */
void vm_halt(Vm *vm, const char *reason);

/* The same, but leaves the process, or NULL, for the caller to end. */
QemuProcess *vm_detach_process(Vm *vm, const char *reason);

/* Does what vm_halt() and vm_delete_disk() do on another thread, so that the VM can start again at
 * once. The process and the disk are gone when teardown_wait() returns. */
typedef GThread Teardown;
Teardown *vm_begin_teardown(Vm *vm, const char *reason);
void teardown_wait(Teardown *teardown);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Teardown, teardown_wait)
