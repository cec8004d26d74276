/* A QEMU process, with the ways to its RAM and its disk. It may be started long before it is given
 * to a VM. Calls block. One thread at a time may use a QemuProcess. */
#pragma once

#include "engine/qemu/machine.h"
#include "engine/vm/driver.h"
#include "snapshot/memory/ram.h"

/* From the memory image that a process maps to a fresh one. The pin keeps both trees. */
typedef struct {
    Tree from, to;
    Pin *pin;
} MemoryMove;

void memory_move_free(MemoryMove *move);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(MemoryMove, memory_move_free)

typedef struct {
    Home *home;
    Machine *machine;
    Ram *ram;
    /* For a nested guest, KVM keeps hold of some pages of RAM. It would not follow a move, and its
     * writes to them cannot be tracked. */
    bool has_pinned_pages;
    char *export_name;
    unsigned generation;      /* of its QEMU, as qemu_capabilities_refresh() counts them */
    int agent_fd;             /* a copy of the link's socket, never read or written */
    int network_fd;           /* the NIC's socket while no network reads it, or -1 */
    int64_t replace_after_us; /* when to try again to move its guest to a new process */
    size_t wasted_pages;      /* that its captures have copied for want of a fresh image */
    MemoryMove *planned_move; /* or NULL */
} QemuProcess;

/* Paused, with blank RAM and an export that is not bound. It boots `kernel` and `initramfs`, or if
 * they are NULL waits for device state. */
QemuProcess *qemu_process_launch(Driver *driver, const Record__Profile *profile, GBytes *kernel,
                                 GBytes *initramfs, GError **error);

/* The same for any `spec`, which gets its export here. */
QemuProcess *qemu_process_launch_as(Driver *driver, MachineSpec spec, GError **error);

/* For one that has been kept waiting: whether it is alive, has all its files and sound memory, and
 * runs the QEMU that is installed now. */
bool qemu_process_is_usable(const QemuProcess *process, Driver *driver);

/* As machine_adopt(). */
QemuProcess *qemu_process_adopt(Driver *driver, const Record__Vm *record, MachineEnd *end,
                                GError **error);

/* Ends the process, removes what it leaves, and frees it. */
void qemu_process_discard(QemuProcess *process);

/* Leaves a process that has a guest running. */
void qemu_process_free(QemuProcess *process);
