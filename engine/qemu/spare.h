/* Room in the runtime folder, kept for the next engine. libvirt rewrites a status file for each
 * machine that it finds running, and kills the machine if it cannot. Calls block. */
#pragma once

#include "engine/qemu/machine.h"

/* Takes the machine's share, if it can be had. */
void spare_keep(Machine *machine);

/* QEMU and libvirt do not always say why they could not write. If the runtime folder is full, this
 * puts that in place of `*error`. */
void spare_explain(const Runtime *runtime, GError **error);

/* Before libvirt starts. Fails unless every machine's share is then free. */
bool spare_release_all(const Runtime *runtime, GError **error);
