/* Finding things in a Rootfs, and hiding them. */
#include "images/rootfs/rootfs-private.h"

enum {
    MAX_LINKS_FOLLOWED = 40
};

typedef struct {
    Rootfs *rootfs;
    bool making; /* what it passes joins the current layer, and missing folders are made */
    unsigned links_followed;
    Inode *trail[MAX_DEPTH + 2]; /* from the root to where it is */
    unsigned depth;
} Walk;

static bool walk_path(Walk *walk, const char *path, bool in_link, GError **error);

static bool walk_name(Walk *walk, const char *name, bool in_link, GError **error)
{
    Inode *folder = walk->trail[walk->depth];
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
        child = rootfs_put_child(walk->rootfs, folder, name,
                                 rootfs_add_inode(walk->rootfs, S_IFDIR | 0755, folder->depth + 1),
                                 error);
    if (!child)
        return false;
    if (child->inode->target) {
        if (++walk->links_followed > MAX_LINKS_FOLLOWED)
            return fail(error, TINE_ERROR_INVALID, "its path goes through too many links");
        return walk_path(walk, child->inode->target, true, error);
    }
    if (walk->making)
        child->layer = walk->rootfs->layer;
    walk->trail[++walk->depth] = child->inode;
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
    walk->trail[0] = rootfs_root(rootfs);
    return walk_path(walk, path, false, error) ? walk->trail[walk->depth] : NULL;
}

static bool path_check(const char *path, GError **error)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    return !g_strv_contains((const char *const *)names, "..") ||
           fail(error, TINE_ERROR_INVALID, "its path has '..', which could lead out of the image");
}

Inode *rootfs_find_parent(Rootfs *rootfs, const char *path, bool making, char **name,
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
    Inode *folder = rootfs_find_parent(rootfs, path, false, &name, NULL);
    if (!folder || !*name)
        return folder;
    const Child *child = g_tree_lookup(folder->children, name);
    return child ? child->inode : NULL;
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
    Inode *folder = inside ? rootfs_find(rootfs, path, true)
                           : rootfs_find_parent(rootfs, path, false, &name, NULL);
    if (folder && folder->children && inside)
        hide_children(rootfs, folder);
    else if (folder && folder->children)
        hide_child(rootfs, folder, name);
    return true;
}
