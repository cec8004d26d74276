/* What the engine and tine-qemu agree on. */
#pragma once

/* These lie in the runtime folder, as does the mapper. The last two are links, to the real QEMU and
 * to the disk server's socket. */
#define LAUNCHER_NAME "tine-qemu"
#define LAUNCHER_QEMU_NAME "qemu"
#define LAUNCHER_DISKS_NAME "disks.sock"
