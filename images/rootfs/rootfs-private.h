/* The inside of a Rootfs, for the files that implement rootfs.h. */
#pragma once

#include <limits.h>

#include "images/rootfs/rootfs.h"

enum {
    MAX_DEPTH = PATH_MAX / 2
};

struct Rootfs {
    GPtrArray *inodes; /* all that were ever made; the first is the root */
    unsigned layer;
    size_t memory_bytes;
    int spool_fd;
    uint64_t spool_bytes;
};

Inode *rootfs_add_inode(Rootfs *rootfs, mode_t mode, unsigned depth);

/* In the current layer, and in place of any child of that name. */
Child *rootfs_put_child(Rootfs *rootfs, Inode *folder, const char *name, Inode *inode,
                        GError **error);

/* The folder that holds the last name of `path`, which is empty for the root. Free `*name` with
 * g_free(). With `making`, the folders on the way are made, and join the current layer. */
Inode *rootfs_find_parent(Rootfs *rootfs, const char *path, bool making, char **name,
                          GError **error);
