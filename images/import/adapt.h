/* The changes that let an imported root file system work as a VM. docs/images.md lists them. */
#pragma once

#include "images/rootfs/rootfs.h"
#include "snapshot/records.pb-c.h"

/* Also sets the command line of `boot`, which has a config if the source is a container image. It
 * is from g_malloc(). Refuses a system whose programs are for another architecture. */
bool rootfs_adapt(Rootfs *rootfs, Record__Boot *boot, GError **error);
