/* Fills a fresh ext4 through libext2fs. */
#pragma once

#include "cow-store/base/task.h"
#include "images/rootfs/rootfs.h"

/* When every disk says that it was made: 2020-01-01. */
#define EXT4_TIME 1577836800

/* Each inode has its `link_count`, and /lost+found is a folder. `content_bytes` is for progress. */
bool ext4_fill(Rootfs *rootfs, const char *path, uint64_t content_bytes, Task *task,
               GError **error);
