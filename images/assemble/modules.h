/* The kernel modules that a guest needs before it can mount its disk and reach the engine. */
#pragma once

#include "cow-store/base/error.h"

/* The first archive of images/initramfs.h, from a kernel's folder under /lib/modules. Each module
 * comes after those it depends on, and one that is built in is left out. Blocks. */
GBytes *modules_pack(const char *directory, GError **error);
