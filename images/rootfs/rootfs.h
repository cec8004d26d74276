/* A root file system that is being put together for a disk. Its folders and attributes are in
 * memory, and its files' content is in one temporary file, the spool. No name in it is ever given
 * to the host, so a hostile path or link has nothing to reach, and owners and devices need no
 * privilege. For one thread; calls may block. */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

#include "cow-store/base/error.h"

enum {
    ROOTFS_BLOCK_BYTES = 4096
};

typedef struct Rootfs Rootfs;

/* A file of any type. It lives as long as its Rootfs. */
typedef struct {
    mode_t mode;
    uint32_t uid;
    uint32_t gid;
    struct timespec modified;
    GTree *attributes; /* name -> GBytes; may be NULL */

    GTree *children;     /* of a folder: name -> Child */
    char *target;        /* of a symbolic link */
    dev_t device;        /* of a device */
    uint64_t size_bytes; /* of a regular file */
    uint64_t spool_offset;

    unsigned depth; /* of a folder */
    /* For whoever writes the disk. */
    uint32_t link_count;
    uint32_t inode;
} Inode;

typedef struct {
    Inode *inode;
    unsigned layer; /* the last that made it, or anything under it */
} Child;

/* The spool is a file in `directory` that has no name. */
Rootfs *rootfs_new(const char *directory, GError **error);
void rootfs_free(Rootfs *rootfs);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Rootfs, rootfs_free)

Inode *rootfs_root(const Rootfs *rootfs);

/* Paths are taken from the root, and may not have "..". Links on the way are followed as they would
 * be in a guest, but none may climb above the root. */

/* NULL if there is none. `follow` is for the last name. */
Inode *rootfs_find(Rootfs *rootfs, const char *path, bool follow);

/* Puts a new inode of root's at `path`, in place of what is there, and makes the folders above it.
 * A folder that replaces a folder keeps its children. */
Inode *rootfs_make(Rootfs *rootfs, const char *path, mode_t mode, GError **error);

/* These make a whole file in the same way. */
bool rootfs_make_file(Rootfs *rootfs, const char *path, const void *data, size_t size,
                      GError **error);
bool rootfs_make_symlink(Rootfs *rootfs, const char *path, const char *target, GError **error);
bool rootfs_make_hard_link(Rootfs *rootfs, const char *path, const char *target, GError **error);

bool rootfs_set_attribute(Rootfs *rootfs, Inode *inode, const char *name, const void *value,
                          size_t size, GError **error);

/* What is there now becomes the lower layers. */
void rootfs_begin_layer(Rootfs *rootfs);

/* Removes what the lower layers have at `path`, or with `inside` only what they have under it. */
bool rootfs_hide(Rootfs *rootfs, const char *path, bool inside, GError **error);

/* Content. A regular file is given its size once, and is zeros until it is written. */
bool rootfs_reserve(Rootfs *rootfs, Inode *file, uint64_t size_bytes, GError **error);
bool rootfs_write(Rootfs *rootfs, const Inode *file, const void *data, size_t size, uint64_t offset,
                  GError **error);

/* Each file starts on a block of it, and its last block is padded with zeros. */
int rootfs_spool_fd(const Rootfs *rootfs);

/* A small regular file as a string, or NULL. Free with g_free(). */
char *rootfs_read_text(Rootfs *rootfs, const char *path);
