/* The kernel inside a root file system's tar archive. */
#pragma once

#include "cow-store/base/error.h"

typedef struct {
    char *version;
    char *path;
    char *modules; /* its folder under /lib/modules */
} Kernel;

void kernel_free(Kernel *kernel);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Kernel, kernel_free)

/* Copies the kernel and its modules into `directory`. The archive must hold exactly one. Blocks,
 * and moves the offset of `rootfs_fd`. */
Kernel *kernel_extract(int rootfs_fd, const char *directory, GError **error);
