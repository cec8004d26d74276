/* A QEMU process, with the ways to its RAM and its disk. It may be started long before it is given
 * to a VM. Calls block. One thread at a time may use a Run. */
#pragma once

#include "engine/qemu/machine.h"
#include "engine/vm/platform.h"
#include "snapshot/memory/ram.h"

typedef struct {
    Platform *platform;
    Machine *machine;
    Ram *ram;
    char *export_name;
    unsigned generation;      /* of its QEMU, as qemu_capabilities_refresh() counts them */
    int agent_fd;             /* a copy of the link's socket, never read or written */
    int64_t replace_after_us; /* once it could not be saved for a move to a new process */
    size_t wasted_pages;      /* that its captures have copied for want of a fresh image */
} Run;

/* Paused, with blank RAM and an export that is not bound. It boots `kernel` and `initramfs`, or if
 * they are NULL waits for device state. */
Run *run_launch(Platform *platform, const Record__Profile *profile, GBytes *kernel,
                GBytes *initramfs, GError **error);

/* The same for any `spec`, which gets its export here. */
Run *run_launch_as(Platform *platform, MachineSpec spec, GError **error);

/* As machine_adopt(). */
Run *run_adopt(Platform *platform, const Record__Vm *record, MachineEnd *end, GError **error);

/* Ends the process, removes what it leaves, and frees the Run. */
void run_discard(Run *run);

/* Leaves a process that has a guest running. */
void run_free(Run *run);
