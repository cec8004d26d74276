/* The live side of a VM. Its link, console, network, disk and forwards are its own for as long as
 * it exists, and QEMU processes come and go beneath them. What must last is in its entry, which is
 * the caller's to commit.
 *
 * Calls block. Only the thread that has the VM's turn may call, or use a field not marked. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "cow-store/disk/disk.h"
#include "engine/vm/console.h"
#include "engine/link/sleep.h"
#include "engine/vm/launch.h"
#include "engine/vm/run.h"

typedef struct Vm Vm;

/* The VM's process has ended, its disk has stalled, or its link's bell has rung. On any thread; it
 * must not block, or use the link. */
typedef void (*VmEventFunc)(Vm *vm, void *data);

struct Vm {
    /* Any thread may use these. */
    char *id;
    Link *link;
    Console *console;
    Trail *trail;
    atomic_bool ready;         /* it runs, and no operation is about to end that */
    atomic_bool starting;      /* vm_start() waits for it */
    atomic_bool stopping;      /* a stop waits for it to shut down */
    atomic_bool disk_stalled;  /* QEMU has paused it over a failed request */
    atomic_bool has_old_agent; /* it was adopted so, and job_upgrade_agent() has yet to try */

    /* For life.c, which lets other threads at the process. */
    pthread_mutex_t lock;
    const Machine *exposed;
    const char *stall_reason;
    int64_t retried_us;

    Platform *platform;
    VmEventFunc notify;
    void *notify_data;
    Run *run;
    const Record__Profile *starting_profile; /* the process's, while `starting` */
    MachineEnd unrecorded_end; /* of a process that is gone, while the entry says that it runs */
    Network *network;
    Policy *policy;
    char *disk_id;
    Disk *disk;
    GHashTable *forwards; /* address -> Forward */

    pthread_mutex_t mapped_lock;
    Tree mapped; /* for vm_mapped_image() */
};

typedef struct {
    const char *id;
    const char *name;
    Policy *policy;
    const TrailOrigin *origin; /* of its audit record, if that is new; may be NULL */
} VmSpec;

/* `notify` may be NULL. */
Vm *vm_new(Platform *platform, const VmSpec *spec, VmEventFunc notify, void *data, GError **error);

/* Applies to its network at once. */
void vm_set_policy(Vm *vm, Policy *policy);

/* Whether its policy has any. */
bool vm_has_secrets(const Vm *vm);

/* Gives the running guest the placeholders of `policy`, and no others. */
bool vm_configure_secrets(Vm *vm, const Policy *policy, Task *task, GError **error);

/* Leaves its process and its disk as they are. */
void vm_free(Vm *vm);

/* Gives a VM that has none a live disk: a new one over a committed tree, or the one it had. A new
 * one needs disk_settle() before an entry names it. */
bool vm_create_disk(Vm *vm, const Tree *tree, GError **error);
bool vm_open_disk(Vm *vm, const char *disk_id, GError **error);

/* Once no entry names it, and no process runs. */
void vm_delete_disk(Vm *vm);

/* Starts a process on the VM's disk. The guest is then running, but has yet to answer. */
bool vm_launch(Vm *vm, const Launch *launch, GError **error);

/* Takes over the process that an earlier engine left and lets it run, or else sets `*end` to how it
 * ended. A failure leaves the process as it is. */
bool vm_adopt(Vm *vm, const Record__Vm *record, MachineEnd *end, GError **error);

/* Lets go of the process, if there is one, and leaves it running. */
void vm_abandon_run(Vm *vm);

/* Any thread may call these three, and they do not block. The first two are as in qemu/signals.h,
 * if the VM has a process. The last says why its disk keeps it paused, or is NULL. */
bool vm_check_not_frozen(Vm *vm, GError **error);
void vm_cut_power(Vm *vm);
const char *vm_pause_reason(Vm *vm);

/* Lets a guest whose disk has stalled try the request again. One that is being stopped gets room
 * from the store's reserve for it. */
bool vm_retry_disk(Vm *vm, GError **error);

/* Sets `ready` by whether it runs. For the end of a turn. */
void vm_update_ready(Vm *vm);

/* What its memory image held at the end of the latest turn; of size 0 if it had no process. Any
 * thread may call, and it does not block. */
Tree vm_mapped_image(Vm *vm);

/* Ends the process, if there is one. Streams end with `reason`, such as "the VM was stopped".
 * Without one they wait for the next process, which must go on from a capture that is still held.
 */
void vm_halt(Vm *vm, const char *reason);

/* The same, but leaves the process, or NULL, for the caller to end. */
Run *vm_take_run(Vm *vm, const char *reason);

/* Does what vm_halt() and vm_delete_disk() do, but the VM can start again at once. The process and
 * the disk are gone when remains_await() returns. */
typedef GThread Remains;
Remains *vm_shed(Vm *vm, const char *reason);
void remains_await(Remains *remains);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Remains, remains_await)

/* Frees a VM that no entry names, with its process and its disk. */
void vm_discard(Vm *vm);

/* A VM for the engine's own use, with a disk over `tree`, that no entry will ever name. */
typedef Vm ScratchVm;
ScratchVm *vm_new_scratch(Platform *platform, const Tree *tree, GError **error);
void vm_discard_scratch(ScratchVm *vm);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ScratchVm, vm_discard_scratch)

/* The `notify` of a VM that nobody would resume: a stalled disk ends whatever waits on its link. */
void vm_give_up_on_stall(Vm *vm, void *data);

/* "the guest's kernel panicked" and so on. Free with g_free(). */
char *vm_describe_end(Vm *vm, MachineEnd end);
