/* What the engine and tine-qemu agree on. */
#pragma once

/* Both lie in the runtime folder, as does the mapper. The second is a link to the real QEMU. */
#define LAUNCHER_NAME "tine-qemu"
#define LAUNCHER_QEMU_NAME "qemu"
