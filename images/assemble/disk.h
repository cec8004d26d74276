/* Makes the disk of a built-in image from its root file system, in libguestfs's appliance. */
#pragma once

#include "cow-store/base/task.h"
#include "images/appliance/kernel.h"

typedef struct {
    int rootfs_fd;    /* a tar archive */
    const char *path; /* of the new file */
    uint64_t size_bytes;
    bool kvm;
} DiskPlan;

/* Blocks, and starts an appliance on `kernel`. */
bool disk_make(const DiskPlan *plan, const Kernel *kernel, Task *task, GError **error);
