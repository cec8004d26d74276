/* The kernel modules on the disk of `base`, whose kernel an imported image boots. */
#pragma once

#include "images/appliance/kernel.h"
#include "images/rootfs/rootfs.h"

/* Copies them into `directory`, and fills in the kernel's version and modules. Blocks. */
bool base_modules_extract(int disk_fd, const char *directory, Kernel *kernel, GError **error);

/* Puts the copy in /lib/modules, in place of any for the same version. Blocks. */
bool base_modules_install(const Kernel *kernel, Rootfs *rootfs, GError **error);
