/* What the host's QEMU can start, kept true when QEMU is updated under a running engine. Any thread
 * may call. Calls block only the first time that they ask about some hardware, or after an update.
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
bool qemu_capabilities_check(QemuCapabilities *capabilities, const Record__Profile *profile, GError **error);
