/* A cache of the machine types and CPU models that the host's QEMU supports. It notices when QEMU
 * is upgraded under a running engine. Any thread may call. Calls block only when the cache misses.
 */
#pragma once

#include "engine/qemu/hypervisor.h"

typedef struct QemuCapabilities QemuCapabilities;

QemuCapabilities *qemu_capabilities_new(Hypervisor *hypervisor);
void qemu_capabilities_free(QemuCapabilities *capabilities);

/* Makes libvirt forget what it knows of a QEMU that has been replaced. Returns a number that
 * changes each time that happens. */
unsigned qemu_capabilities_refresh(QemuCapabilities *capabilities);

/* Fails with TINE_ERROR_UNSUPPORTED unless QEMU has the profile's machine type, and can give a
 * guest every feature of its CPU model. The profile must have passed profile_check(). */
bool qemu_capabilities_check(QemuCapabilities *capabilities, const Record__Profile *profile,
                             GError **error);
