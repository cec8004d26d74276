#include <fcntl.h>
#include <limits.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "images/rootfs/rootfs-private.h"
#include "images/sparse.h"

#define MAX_SPOOL_BYTES (UINT64_C(8) << 40)

enum {
    MAX_MEMORY_BYTES = 1 << 30,
    ITEM_BYTES = 160, /* about what an inode, a child or an attribute costs in memory */
    MAX_TEXT_BYTES = 1 << 20,
};

static bool charge(Rootfs *rootfs, size_t size, GError **error)
{
    rootfs->memory_bytes += ITEM_BYTES + size;
    return rootfs->memory_bytes <= MAX_MEMORY_BYTES ||
           fail(error, TINE_ERROR_EXHAUSTED, "there are too many files and attributes");
}

static GTree *table_new(GDestroyNotify free_value)
{
    return g_tree_new_full((GCompareDataFunc)(void (*)(void))strcmp, NULL, g_free, free_value);
}

Inode *rootfs_add_inode(Rootfs *rootfs, mode_t mode, unsigned depth)
{
    Inode *inode = g_new(Inode, 1);
    *inode = (Inode){.mode = mode, .depth = depth};
    if (S_ISDIR(mode))
        inode->children = table_new(g_free);
    g_ptr_array_add(rootfs->inodes, inode);
    return inode;
}

static void inode_free(void *data)
{
    Inode *inode = data;
    g_clear_pointer(&inode->attributes, g_tree_unref);
    g_clear_pointer(&inode->children, g_tree_unref);
    g_free(inode->target);
    g_free(inode);
}

Rootfs *rootfs_new(const char *directory, GError **error)
{
    g_autofree char *path = g_build_filename(directory, "spool-XXXXXX", NULL);
    auto_fd int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0 || unlink(path) < 0) {
        fail_errno(error, "cannot make a file in %s", directory);
        return NULL;
    }
    Rootfs *rootfs = g_new0(Rootfs, 1);
    rootfs->inodes = g_ptr_array_new_with_free_func(inode_free);
    rootfs->spool_fd = g_steal_fd(&fd);
    rootfs_add_inode(rootfs, S_IFDIR | 0755, 0);
    return rootfs;
}

void rootfs_free(Rootfs *rootfs)
{
    g_ptr_array_unref(rootfs->inodes);
    close(rootfs->spool_fd);
    g_free(rootfs);
}

Inode *rootfs_root(const Rootfs *rootfs)
{
    return rootfs->inodes->pdata[0];
}

/* Changes */

Child *rootfs_put_child(Rootfs *rootfs, Inode *folder, const char *name, Inode *inode,
                        GError **error)
{
    if (strlen(name) > NAME_MAX || folder->depth == MAX_DEPTH) {
        fail(error, TINE_ERROR_INVALID, "its name is too long");
        return NULL;
    }
    Child *child = g_memdup2(&(Child){inode, rootfs->layer}, sizeof *child);
    g_tree_replace(folder->children, g_strdup(name), child);
    return charge(rootfs, ITEM_BYTES + strlen(name), error) ? child : NULL;
}

Inode *rootfs_make(Rootfs *rootfs, const char *path, mode_t mode, GError **error)
{
    g_autofree char *name = NULL;
    Inode *folder = rootfs_find_parent(rootfs, path, true, &name, error);
    if (!folder)
        return NULL;
    if (!*name && !S_ISDIR(mode)) {
        fail(error, TINE_ERROR_INVALID, "the root must be a folder");
        return NULL;
    }
    const Child *old = g_tree_lookup(folder->children, name);
    Inode *inode = old ? old->inode : *name ? NULL : folder;
    if (inode && inode->children && S_ISDIR(mode)) {
        g_clear_pointer(&inode->attributes, g_tree_unref);
        *inode = (Inode){.mode = mode, .children = inode->children, .depth = inode->depth};
    } else {
        inode = rootfs_add_inode(rootfs, mode, folder->depth + 1);
    }
    return !*name || rootfs_put_child(rootfs, folder, name, inode, error) ? inode : NULL;
}

bool rootfs_make_file(Rootfs *rootfs, const char *path, const void *data, size_t size,
                      GError **error)
{
    Inode *file = rootfs_make(rootfs, path, S_IFREG | 0644, error);
    return file && rootfs_reserve(rootfs, file, size, error) &&
           rootfs_write(rootfs, file, data, size, 0, error);
}

bool rootfs_make_symlink(Rootfs *rootfs, const char *path, const char *target, GError **error)
{
    if (!*target || strlen(target) >= PATH_MAX)
        return fail(error, TINE_ERROR_INVALID, "it is a link whose target is empty or too long");
    Inode *link = rootfs_make(rootfs, path, S_IFLNK | 0777, error);
    if (link)
        link->target = g_strdup(target);
    return link && charge(rootfs, strlen(target), error);
}

bool rootfs_make_hard_link(Rootfs *rootfs, const char *path, const char *target, GError **error)
{
    Inode *inode = rootfs_find(rootfs, target, false);
    if (!inode || inode->children)
        return fail(error, TINE_ERROR_INVALID, "it is a hard link to %s",
                    inode ? "a folder" : "something that is not in the image");
    g_autofree char *name = NULL;
    Inode *folder = rootfs_find_parent(rootfs, path, true, &name, error);
    if (folder && !*name)
        return fail(error, TINE_ERROR_INVALID, "the root must be a folder");
    return folder && rootfs_put_child(rootfs, folder, name, inode, error);
}

bool rootfs_set_attribute(Rootfs *rootfs, Inode *inode, const char *name, const void *value,
                          size_t size, GError **error)
{
    if (!inode->attributes)
        inode->attributes = table_new((GDestroyNotify)g_bytes_unref);
    g_tree_replace(inode->attributes, g_strdup(name), g_bytes_new(value, size));
    return charge(rootfs, strlen(name) + size, error);
}

/* Content */

bool rootfs_reserve(Rootfs *rootfs, Inode *file, uint64_t size_bytes, GError **error)
{
    if (size_bytes > MAX_SPOOL_BYTES - rootfs->spool_bytes)
        return fail(error, TINE_ERROR_EXHAUSTED, "it is too large");
    file->size_bytes = size_bytes;
    file->spool_offset = rootfs->spool_bytes;
    rootfs->spool_bytes += (size_bytes + ROOTFS_BLOCK_BYTES - 1) & -(uint64_t)ROOTFS_BLOCK_BYTES;
    return ftruncate(rootfs->spool_fd, (off_t)rootfs->spool_bytes) == 0 ||
           fail_errno(error, "cannot unpack it");
}

bool rootfs_write(Rootfs *rootfs, const Inode *file, const void *data, size_t size, uint64_t offset,
                  GError **error)
{
    if (offset > file->size_bytes || size > file->size_bytes - offset)
        return fail(error, TINE_ERROR_INVALID, "it has data beyond its end");
    return sparse_write(rootfs->spool_fd, data, size, file->spool_offset + offset) ||
           fail_errno(error, "cannot unpack it");
}

int rootfs_spool_fd(const Rootfs *rootfs)
{
    return rootfs->spool_fd;
}

char *rootfs_read_text(Rootfs *rootfs, const char *path)
{
    const Inode *file = rootfs_find(rootfs, path, true);
    if (!file || !S_ISREG(file->mode) || file->size_bytes > MAX_TEXT_BYTES)
        return NULL;
    g_autofree char *text = g_malloc0(file->size_bytes + 1);
    return file_read_at(rootfs->spool_fd, text, file->size_bytes, file->spool_offset)
               ? g_steal_pointer(&text)
               : NULL;
}
