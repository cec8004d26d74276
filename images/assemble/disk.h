/* Makes a disk from a root file system, in libguestfs's appliance. */
#pragma once

#include "cow-store/base/task.h"
#include "images/assemble/kernel.h"

typedef struct {
    int rootfs_fd; /* a tar archive */
    int output_fd; /* an empty file */
    uint64_t size_bytes;
    bool kvm;
} DiskPlan;

/* The appliance boots `kernel`, so the host needs none, and keeps its files in `directory`. Blocks,
 * and changes the environment: call it in a process of its own. */
bool disk_make(const DiskPlan *plan, const Kernel *kernel, const char *directory, Task *task,
               GError **error);
