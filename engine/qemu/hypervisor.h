/* The connection to libvirt, and what its QEMU offers. By default libvirt's QEMU driver runs inside
 * this process, so no daemon is needed. Calls block; any thread may call. */
#pragma once

#include <libvirt/libvirt.h>

#include "engine/host/runtime.h"
#include "snapshot/records.pb-c.h"

/* The embedded driver's, in the runtime folder. */
#define QEMU_FOLDER "libvirt/lib/qemu"
#define STATUS_FOLDER "libvirt/run/qemu"

typedef struct {
    const Runtime *runtime;
    virConnectPtr connection;
    char *emulator;
    int standing_callback; /* -1 if there is none */
} Hypervisor;

/* The path of the host's QEMU. Free with g_free(). */
char *hypervisor_find_qemu(GError **error);

/* A process can embed the driver only once. */
Hypervisor *hypervisor_open(const Runtime *runtime, GError **error);

/* Whether the runtime folder has what libvirt needs to start a machine, and making that again. */
bool hypervisor_has_all_files(const Hypervisor *hypervisor);
bool hypervisor_repair(Hypervisor *hypervisor, GError **error);

/* libvirt tidies up after a process that was killed, in the runtime folder and in its own time.
 * This waits a little for it to be done with every machine. */
void hypervisor_await_idle(Hypervisor *hypervisor);

void hypervisor_free(Hypervisor *hypervisor);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Hypervisor, hypervisor_free)

/* What a new VM pins: the newest machine type, and a named CPU model. */
typedef struct {
    char machine_type[64];
    char cpu_model[64];
    bool has_own_cpu_model; /* that which a profile keeps */
} Board;

/* Fails if QEMU does not offer the accelerator. */
bool hypervisor_choose_board(Hypervisor *hypervisor, Record__Accelerator accelerator, Board *board,
                             GError **error);

/* For a boot of `profile`. It has the CPU model that the profile keeps, if this host can give it.
 */
bool hypervisor_choose_board_for(Hypervisor *hypervisor, const Record__Profile *profile,
                                 Board *board, GError **error);

/* QEMU's spelling of a CPU model that a guest can boot on. KVM must have all of its features, and
 * TCG leaves out those that it does not emulate. Free with g_free(). */
char *hypervisor_find_cpu_model(Hypervisor *hypervisor, Record__Accelerator accelerator,
                                const char *name, GError **error);

/* Like fail_errno(), for this thread's last libvirt error. */
bool fail_libvirt(GError **error, const char *context);
