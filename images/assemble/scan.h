/* Runs tine-scan on guests' disks, inside libguestfs's appliance. Blocks. */
#pragma once

#include "cow-store/base/task.h"

enum {
    SCAN_MAX_DISKS = 2
};

typedef struct {
    size_t count;
    int disk_fds[SCAN_MAX_DISKS];
    int findings_fds[SCAN_MAX_DISKS];
    int program_fd;
    char **arguments; /* those after the root */
    int base_disk_fd;
    int kernel_fd;
    bool kvm;
} ScanPlan;

/* Keeps its files in the current folder. Each disk is left as the appliance saw it, which is with
 * its journal replayed. */
bool scan_disks(const ScanPlan *plan, Task *task, GError **error);
