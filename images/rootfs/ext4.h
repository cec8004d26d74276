/* Makes the disk of an imported image: one ext4 with 4 KiB blocks on the whole device. Nothing is
 * mounted, so it takes no privilege and no VM. Calls block. */
#pragma once

#include "cow-store/base/task.h"
#include "images/rootfs/rootfs.h"

/* Writes a new sparse file at `path`. A `size_bytes` of 0 means 8 GiB, or twice the content if that
 * is more. The same files always give the same bytes. Call it once for a Rootfs. */
bool ext4_make(Rootfs *rootfs, const char *path, uint64_t size_bytes, Task *task, GError **error);
