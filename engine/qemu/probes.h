/* libvirt learns what QEMU can do by starting one, a probe, and remembers the answer until the
 * launcher's file changes. Call these before connecting to libvirt. They block. */
#pragma once

#include "engine/host/runtime.h"

/* Ends the probes that an engine was killed in the middle of. libvirt keeps no record of them. */
void probes_sweep(const Runtime *runtime);

/* Puts the launcher, the mapper and a link to `qemu` in the runtime folder, since QEMU's user may
 * have no way to the installation. A probe follows only if Tine or QEMU has changed. */
bool probes_install_launcher(const Runtime *runtime, const char *qemu, GError **error);

/* Whether all that this installs is there. */
bool probes_has_launcher(const Runtime *runtime);
