/* libguestfs's VM. Calls block. */
#pragma once

#include <guestfs.h>

#include "cow-store/base/task.h"
#include "images/appliance/kernel.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(guestfs_h, guestfs_close)

/* Boots `kernel`, so that the host needs none, with `disks`, which end with NULL, as /dev/sda and
 * on. `format` is QEMU's name for theirs. The appliance keeps its files in the current folder. This
 * changes the environment: call it in a process of its own. */
guestfs_h *appliance_start(const Kernel *kernel, const char *const *disks, const char *format,
                           bool kvm, Task *task, GError **error);

/* Fails with "libguestfs cannot ACTION: " and its last error. */
bool fail_guestfs(guestfs_h *guestfs, const char *action, GError **error);
