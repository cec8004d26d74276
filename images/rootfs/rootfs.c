/* A Rootfs is a tree of Inodes, and each name in a folder records the layer that last touched it. A
 * whiteout removes only the names of earlier layers, so the order of a layer's entries does not
 * matter. Paths are resolved here, one name at a time, and never by the host's kernel. */
#include "images/rootfs/rootfs.h"

#include <fcntl.h>
#include <limits.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "images/formats/sparse.h"

#define MAX_SPOOL_BYTES (UINT64_C(8) << 40)

enum {
    MAX_DEPTH = PATH_MAX / 2,
    MAX_LINKS_FOLLOWED = 40,
    MAX_MEMORY_BYTES = 1 << 30,
    ITEM_BYTES = 160, /* about what an inode, a child or an attribute costs in memory */
    MAX_TEXT_BYTES = 1 << 20,
};

struct Rootfs {
    GPtrArray *inodes; /* all that were ever made; the first is the root */
    unsigned layer;
    size_t memory_bytes;
    int spool_fd;
    uint64_t spool_bytes;
};

static bool count_memory(Rootfs *rootfs, size_t size, GError **error)
{
    rootfs->memory_bytes += ITEM_BYTES + size;
    return rootfs->memory_bytes <= MAX_MEMORY_BYTES ||
           fail(error, TINE_ERROR_EXHAUSTED, "there are too many files and attributes");
}

static GTree *table_new(GDestroyNotify free_value)
{
    return g_tree_new_full((GCompareDataFunc)(void (*)(void))strcmp, NULL, g_free, free_value);
}

static Inode *add_inode(Rootfs *rootfs, mode_t mode, unsigned depth)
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
    add_inode(rootfs, S_IFDIR | 0755, 0);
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

/* In the current layer, and in place of any child of that name. */
static Child *put_child(Rootfs *rootfs, Inode *folder, const char *name, Inode *inode,
                        GError **error)
{
    if (strlen(name) > NAME_MAX || folder->depth == MAX_DEPTH) {
        fail(error, TINE_ERROR_INVALID, "its name is too long");
        return NULL;
    }
    Child *child = g_memdup2(&(Child){inode, rootfs->layer}, sizeof *child);
    g_tree_replace(folder->children, g_strdup(name), child);
    return count_memory(rootfs, ITEM_BYTES + strlen(name), error) ? child : NULL;
}

/* Paths */

typedef struct {
    Rootfs *rootfs;
    bool making; /* folders on the way join the current layer, and missing folders are made */
    unsigned links_followed;
    Inode *ancestors[MAX_DEPTH + 2]; /* from the root to the current inode */
    unsigned depth;
} Walk;

static bool walk_path(Walk *walk, const char *path, bool in_link, GError **error);

static bool walk_name(Walk *walk, const char *name, bool in_link, GError **error)
{
    Inode *folder = walk->ancestors[walk->depth];
    if (!folder->children)
        return fail(error, TINE_ERROR_INVALID, "its path goes through a file that is no folder");
    if (g_str_equal(name, "..")) {
        if (!in_link || walk->depth == 0)
            return fail(error, TINE_ERROR_INVALID, "its path leads out of the image");
        walk->depth--;
        return true;
    }

    Child *child = g_tree_lookup(folder->children, name);
    if (!child && in_link)
        return fail(error, TINE_ERROR_INVALID,
                    "its path goes through a link to something that is not in the image");
    if (!child && !walk->making)
        return fail(error, TINE_ERROR_INVALID, "it is not in the image");
    if (!child)
        child = put_child(walk->rootfs, folder, name,
                          add_inode(walk->rootfs, S_IFDIR | 0755, folder->depth + 1), error);
    if (!child)
        return false;
    if (child->inode->target) {
        if (++walk->links_followed > MAX_LINKS_FOLLOWED)
            return fail(error, TINE_ERROR_INVALID, "its path goes through too many links");
        return walk_path(walk, child->inode->target, true, error);
    }
    if (walk->making)
        child->layer = walk->rootfs->layer;
    walk->ancestors[++walk->depth] = child->inode;
    return true;
}

static bool walk_path(Walk *walk, const char *path, bool in_link, GError **error)
{
    if (*path == '/')
        walk->depth = 0;
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    for (char **name = names; *name; name++)
        if (**name && !g_str_equal(*name, ".") && !walk_name(walk, *name, in_link, error))
            return false;
    return true;
}

static Inode *resolve(Rootfs *rootfs, const char *path, bool making, GError **error)
{
    g_autofree Walk *walk = g_new(Walk, 1);
    walk->rootfs = rootfs;
    walk->making = making;
    walk->links_followed = walk->depth = 0;
    walk->ancestors[0] = rootfs_root(rootfs);
    return walk_path(walk, path, false, error) ? walk->ancestors[walk->depth] : NULL;
}

static bool path_check(const char *path, GError **error)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    return !g_strv_contains((const char *const *)names, "..") ||
           fail(error, TINE_ERROR_INVALID, "its path has '..', which could lead out of the image");
}

/* The folder that holds the last name of `path`, which is empty for the root. Free `*name` with
 * g_free(). With `making`, the folders on the way are made, and join the current layer. */
static Inode *find_parent(Rootfs *rootfs, const char *path, bool making, char **name,
                          GError **error)
{
    if (!path_check(path, error))
        return NULL;
    g_autofree char *clean = g_canonicalize_filename(path, "/");
    char *slash = strrchr(clean, '/');
    *name = g_strdup(slash + 1);
    slash[1] = '\0';
    g_autofree char *parent = g_strconcat(clean, ".", NULL);
    Inode *folder = resolve(rootfs, parent, making, error);
    if (!folder || folder->children)
        return folder;
    fail(error, TINE_ERROR_INVALID, "its path goes through a file that is no folder");
    return NULL;
}

Inode *rootfs_find(Rootfs *rootfs, const char *path, bool follow)
{
    if (follow)
        return resolve(rootfs, path, false, NULL);
    g_autofree char *name = NULL;
    Inode *folder = find_parent(rootfs, path, false, &name, NULL);
    if (!folder || !*name)
        return folder;
    const Child *child = g_tree_lookup(folder->children, name);
    return child ? child->inode : NULL;
}

/* Changes */

Inode *rootfs_make(Rootfs *rootfs, const char *path, mode_t mode, GError **error)
{
    g_autofree char *name = NULL;
    Inode *folder = find_parent(rootfs, path, true, &name, error);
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
        inode = add_inode(rootfs, mode, folder->depth + 1);
    }
    return !*name || put_child(rootfs, folder, name, inode, error) ? inode : NULL;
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
    return link && count_memory(rootfs, strlen(target), error);
}

bool rootfs_make_hard_link(Rootfs *rootfs, const char *path, const char *target, GError **error)
{
    Inode *inode = rootfs_find(rootfs, target, false);
    if (!inode || inode->children)
        return fail(error, TINE_ERROR_INVALID, "it is a hard link to %s",
                    inode ? "a folder" : "something that is not in the image");
    g_autofree char *name = NULL;
    Inode *folder = find_parent(rootfs, path, true, &name, error);
    if (folder && !*name)
        return fail(error, TINE_ERROR_INVALID, "the root must be a folder");
    return folder && put_child(rootfs, folder, name, inode, error);
}

bool rootfs_set_attribute(Rootfs *rootfs, Inode *inode, const char *name, const void *value,
                          size_t size, GError **error)
{
    if (!inode->attributes)
        inode->attributes = table_new((GDestroyNotify)g_bytes_unref);
    g_tree_replace(inode->attributes, g_strdup(name), g_bytes_new(value, size));
    return count_memory(rootfs, strlen(name) + size, error);
}

/* Layers */

void rootfs_begin_layer(Rootfs *rootfs)
{
    rootfs->layer++;
}

static void hide_children(const Rootfs *rootfs, Inode *folder);

static void hide_child(const Rootfs *rootfs, Inode *folder, const char *name)
{
    const Child *child = g_tree_lookup(folder->children, name);
    if (child && child->layer != rootfs->layer)
        g_tree_remove(folder->children, name);
    else if (child && child->inode->children)
        hide_children(rootfs, child->inode);
}

static void hide_children(const Rootfs *rootfs, Inode *folder)
{
    for (GTreeNode *next, *node = g_tree_node_first(folder->children); node; node = next) {
        next = g_tree_node_next(node);
        hide_child(rootfs, folder, g_tree_node_key(node));
    }
}

bool rootfs_hide(Rootfs *rootfs, const char *path, bool inside, GError **error)
{
    if (!path_check(path, error))
        return false;
    /* A layer may hide the children of a folder that it has already replaced. */
    g_autofree char *name = NULL;
    Inode *folder =
        inside ? rootfs_find(rootfs, path, true) : find_parent(rootfs, path, false, &name, NULL);
    if (folder && folder->children && inside)
        hide_children(rootfs, folder);
    else if (folder && folder->children)
        hide_child(rootfs, folder, name);
    return true;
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
