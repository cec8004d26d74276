/* What the engine and tine-qemu agree on. */
#pragma once

/* Both lie in the runtime folder. The second is a link to the real QEMU. */
#define LAUNCHER_NAME "tine-qemu"
#define LAUNCHER_QEMU_NAME "qemu"

/* Names a socket that sends one descriptor, the memory image. QEMU gets it as LAUNCHER_MEMORY_FD,
 * and so needs no path into the home. */
#define LAUNCHER_MEMORY_VARIABLE "TINE_MEMORY_SOCKET"
#define LAUNCHER_MEMORY_FD 255
