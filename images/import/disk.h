/* Reads the system on a disk, in libguestfs's appliance: the host mounts nothing. */
#pragma once

#include "images/appliance/kernel.h"
#include "images/import/kind.h"
#include "images/rootfs/rootfs.h"

typedef struct {
    const char *path; /* a copy, which may be written */
    SourceKind kind;
    const Kernel *kernel; /* for the appliance, so that the host needs none */
    bool kvm;
} DiskSource;

/* Takes the root file system, and those that its fstab mounts. The appliance keeps its files in the
 * current folder. Blocks, and changes the environment: call it in a process of its own. */
bool disk_read(const DiskSource *source, Rootfs *rootfs, UnpackLimit *limit, Task *task,
               GError **error);
