/* The machine types and CPUs that the host's QEMU offers, cached. The cache notices when QEMU is
 * upgraded under a running engine. Any thread may call. Calls block only when the cache misses. */
#pragma once

#include "engine/qemu/hypervisor.h"
#include "snapshot/records.pb-c.h"

typedef struct QemuCapabilities QemuCapabilities;

QemuCapabilities *qemu_capabilities_new(Hypervisor *hypervisor);
void qemu_capabilities_free(QemuCapabilities *capabilities);

/* Makes libvirt forget what it knows of a QEMU that has been replaced. Returns a number that
 * changes each time that happens. */
unsigned qemu_capabilities_refresh(QemuCapabilities *capabilities);

/* The newest, which new VMs get. It is never freed. Fails if QEMU lacks the accelerator. */
const char *qemu_capabilities_machine_type(QemuCapabilities *capabilities,
                                           Record__Accelerator accelerator, GError **error);

/* Whether QEMU starts on KVM. libvirt can say so wrongly: it may probe with more rights than QEMU's
 * user has. */
bool qemu_capabilities_has_kvm(QemuCapabilities *capabilities);

/* QEMU's spelling of a CPU model that a guest can boot on. KVM must have all of its features, and
 * TCG leaves out those that it does not emulate. It is never freed. */
const char *qemu_capabilities_find_cpu_model(QemuCapabilities *capabilities,
                                             Record__Accelerator accelerator, const char *name,
                                             GError **error);

/* Gives a profile that is about to boot the newest version, machine type and CPU. It keeps a CPU
 * model that a user chose, if this host offers that. What it sets lasts as long as `capabilities`.
 */
bool qemu_capabilities_choose_hardware(QemuCapabilities *capabilities, Record__Profile *profile,
                                       GError **error);

/* Fails with TINE_ERROR_UNSUPPORTED unless QEMU has the profile's machine type, and can give a
 * guest every feature of its CPU. The profile must have passed profile_check(). */
bool qemu_capabilities_check(QemuCapabilities *capabilities, const Record__Profile *profile,
                             GError **error);
