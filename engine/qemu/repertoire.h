/* What the host's QEMU can start, kept true when QEMU is updated under a running engine. Any thread
 * may call. Calls block only the first time that they ask about some hardware, or after an update.
 */
#pragma once

#include "engine/qemu/hypervisor.h"

typedef struct Repertoire Repertoire;

Repertoire *repertoire_new(Hypervisor *hypervisor);
void repertoire_free(Repertoire *repertoire);

/* Makes libvirt forget what it knows of a QEMU that has been replaced. Returns a number that
 * changes each time that happens. */
unsigned repertoire_refresh(Repertoire *repertoire);

/* Fails with TINE_ERROR_UNSUPPORTED unless QEMU has the profile's machine type, and can give a
 * guest every feature of its CPU model. The profile must have passed profile_check(). */
bool repertoire_check(Repertoire *repertoire, const Record__Profile *profile, GError **error);
