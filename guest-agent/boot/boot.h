/* The agent as /init of the initramfs. */
#pragma once

/* Execs the image's init, or becomes the keeper if there is none. A failure is printed on the
 * console, and ends PID 1, which panics the kernel. */
_Noreturn void boot(void);
