/* The extended attributes and ACLs of an entry in a tar archive. */
#pragma once

#include <archive_entry.h>

#include "images/rootfs/rootfs.h"

/* Gives the inode those that Linux knows, and leaves out other systems'. */
bool attributes_take(Rootfs *rootfs, Inode *inode, struct archive_entry *entry, GError **error);
