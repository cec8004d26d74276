/* A container image, as a root file system and a Config. */
#pragma once

#include "images/import/members.h"
#include "images/rootfs/rootfs.h"
#include "snapshot/records.pb-c.h"

/* Checks every digest, and lays the layers over each other. `tag` may be empty. Blocks. Free the
 * result with record__config__free_unpacked(). */
Record__Config *container_read(Members *members, const char *tag, Rootfs *rootfs,
                               UnpackLimit *limit, Task *task, GError **error);
