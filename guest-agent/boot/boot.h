/* The agent as /init of the initramfs. */
#pragma once

/* Ends in the image's init, or as the keeper if there is none. A failure is said on the console,
 * and ends PID 1, which panics the kernel. */
_Noreturn void boot(void);
