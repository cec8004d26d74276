/* The tree is read a level at a time, so that git is asked once for each level and repository, and
 * a folder that stays out whole is not read. */
#include "grpc-api/clients/sandbox/selection.h"

#include <dirent.h>
#include <string.h>
#include <sys/stat.h>

#include "cow-store/base/scope.h"
#include "grpc-api/clients/common/copy/tree-path.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

typedef struct Node {
    char *path;
    struct Node *parent;
    const IgnoreRules *rules; /* valid during the scan */
    bool is_folder;
    bool is_gits_own;  /* at or below a .git */
    bool matches_rule; /* or its folder does */
    bool is_excluded;
    bool is_sent;
    bool withholds_below;
} Node;

struct Selection {
    GHashTable *nodes; /* by path */
    GPtrArray *settings;
    size_t ignored_count;
};

typedef struct {
    Selection *selection;
    int top_fd;
    const Patterns *includes, *excludes;
    GPtrArray *rules; /* of each repository so far */
} Scan;

static void node_free(void *node)
{
    g_free(((Node *)node)->path);
    g_free(node);
}

static Node *node_add(const Scan *scan, Node node)
{
    Node *added = g_memdup2(&node, sizeof node);
    g_hash_table_replace(scan->selection->nodes, added->path, added);
    return added;
}

static bool node_is_ignored(const Node *node)
{
    return node->matches_rule && !ignore_rules_track(node->rules, node->path);
}

/* Reading a level */

static DIR *folder_open(const Scan *scan, const Node *folder)
{
    g_auto(GStrv) names = g_strsplit(*folder->path ? folder->path : ".", "/", -1);
    auto_fd int parent = tree_open_parent(scan->top_fd, names);
    const char *name = names[g_strv_length(names) - 1];
    auto_fd int fd = parent < 0 ? -1 : openat(parent, name, O_RDONLY | OPEN_FOLDER);
    DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    if (directory)
        g_steal_fd(&fd);
    return directory;
}

static Node *child_add(const Scan *scan, Node *folder, DIR *directory, const char *name)
{
    struct stat status;
    Node child = {
        .path = g_build_filename(folder->path, name, NULL),
        .parent = folder,
        .rules = folder->rules,
        .is_folder = fstatat(dirfd(directory), name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
                     S_ISDIR(status.st_mode),
        .is_gits_own = folder->is_gits_own || g_str_equal(name, ".git"),
        .matches_rule = folder->matches_rule,
        .is_excluded = folder->is_excluded,
    };
    return node_add(scan, child);
}

/* What is left out need not be readable. */
static bool folder_read(const Scan *scan, Node *folder, GPtrArray *level, GError **error)
{
    g_autoptr(DIR) directory = folder_open(scan, folder);
    while (directory) {
        errno = 0;
        const struct dirent *child = readdir(directory);
        if (!child)
            break;
        if (!g_str_equal(child->d_name, ".") && !g_str_equal(child->d_name, ".."))
            g_ptr_array_add(level, child_add(scan, folder, directory, child->d_name));
    }
    return errno == 0 || !folder->is_sent || fail_errno(error, "cannot read %s", folder->path);
}

/* No rule reaches from one repository into another. */
static bool folder_find_rules(const Scan *scan, Node *folder, GError **error)
{
    IgnoreRules *inner = NULL;
    if (folder->is_gits_own || node_is_ignored(folder))
        return true;
    if (!ignore_rules_find_inner(folder->rules, folder->path, &inner, error))
        return fail_context(error, "in %s", folder->path);
    if (inner) {
        g_ptr_array_add(scan->rules, inner);
        folder->rules = inner;
        folder->matches_rule = false;
    }
    return true;
}

/* A .git is always read, since its symlinks say what must be protected. */
static bool level_read_below(const Scan *scan, const GPtrArray *level, GPtrArray *below,
                             GError **error)
{
    for (size_t i = 0; i < level->len; i++) {
        Node *node = level->pdata[i];
        bool is_searched = !node->is_excluded && scan->includes->count > 0;
        if (node->is_folder && (node->is_sent || node->is_gits_own || is_searched) &&
            (!folder_find_rules(scan, node, error) || !folder_read(scan, node, below, error)))
            return false;
    }
    return true;
}

/* Judging a level */

static bool level_apply_rules(const GPtrArray *level, const IgnoreRules *rules, GError **error)
{
    g_autoptr(GPtrArray) paths = g_ptr_array_new();
    for (size_t i = 0; i < level->len; i++) {
        const Node *node = level->pdata[i];
        if (node->rules == rules && !node->is_gits_own && !node->matches_rule)
            g_ptr_array_add(paths, node->path);
    }
    if (paths->len == 0)
        return true;
    g_autoptr(GHashTable) matches = ignore_rules_match(rules, paths, error);
    for (size_t i = 0; matches && i < level->len; i++) {
        Node *node = level->pdata[i];
        node->matches_rule |= g_hash_table_contains(matches, node->path);
    }
    return matches != NULL;
}

static bool level_choose(const Scan *scan, const GPtrArray *level, GError **error)
{
    for (size_t i = 0; i < scan->rules->len; i++)
        if (!level_apply_rules(level, scan->rules->pdata[i], error))
            return false;
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < level->len; i++) {
        const Node *node = level->pdata[i];
        g_ptr_array_add(paths, g_strconcat(node->path, node->is_folder ? "/" : "", NULL));
    }
    g_autoptr(GHashTable) included = patterns_match(scan->includes, paths, error);
    g_autoptr(GHashTable) excluded = included ? patterns_match(scan->excludes, paths, error) : NULL;
    for (size_t i = 0; excluded && i < level->len; i++) {
        Node *node = level->pdata[i];
        node->is_excluded |= g_hash_table_contains(excluded, paths->pdata[i]);
        bool is_included =
            g_hash_table_contains(included, paths->pdata[i]) ||
            (node->is_gits_own && node->parent->is_gits_own && node->parent->is_sent);
        if (!node->is_excluded && (is_included || !node_is_ignored(node)))
            for (Node *each = node; !each->is_sent; each = each->parent)
                each->is_sent = true;
    }
    return excluded != NULL;
}

static bool scan_run(const Scan *scan, Node *top, GError **error)
{
    g_autoptr(GPtrArray) level = g_ptr_array_new();
    if (!folder_read(scan, top, level, error))
        return false;
    while (level->len > 0) {
        g_autoptr(GPtrArray) below = g_ptr_array_new();
        if (!level_choose(scan, level, error) || !level_read_below(scan, level, below, error))
            return false;
        g_ptr_array_unref(level);
        level = g_steal_pointer(&below);
    }
    return true;
}

static void note_withheld(void *path, void *value, void *selection)
{
    const Node *node = value;
    if (node->is_sent || !node->parent->is_sent)
        return;
    ((Selection *)selection)->ignored_count += !node->is_excluded;
    for (Node *each = node->parent; each; each = each->parent)
        each->withholds_below = true;
}

Selection *selection_new(const char *top, int top_fd, const Patterns *includes,
                         const Patterns *excludes, GError **error)
{
    IgnoreRules *top_rules = ignore_rules_for_top(top, error);
    if (!top_rules)
        return NULL;
    g_autoptr(GPtrArray) rules = g_ptr_array_new_with_free_func((GDestroyNotify)ignore_rules_free);
    g_ptr_array_add(rules, top_rules);
    g_autoptr(Selection) selection = g_new0(Selection, 1);
    selection->nodes = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, node_free);
    selection->settings = g_ptr_array_new_with_free_func(g_free);
    const Scan scan = {selection, top_fd, includes, excludes, rules};
    Node *root = node_add(&scan, (Node){g_strdup(""), .rules = top_rules, .is_sent = true});
    if (!scan_run(&scan, root, error))
        return NULL;
    for (size_t i = 0; i < rules->len; i++)
        if (!ignore_rules_list_settings(rules->pdata[i], selection->settings, error))
            return NULL;
    g_hash_table_foreach(selection->nodes, note_withheld, selection);
    return g_steal_pointer(&selection);
}

void selection_free(Selection *selection)
{
    g_hash_table_unref(selection->nodes);
    g_ptr_array_unref(selection->settings);
    g_free(selection);
}

bool selection_sends(const Selection *selection, const char *path)
{
    const Node *node = g_hash_table_lookup(selection->nodes, path);
    return node && node->is_sent;
}

bool selection_withholds(const Selection *selection, const char *path)
{
    g_autofree char *nearest = g_strdup(path);
    const Node *node;
    while (!(node = g_hash_table_lookup(selection->nodes, nearest)))
        *(strrchr(nearest, '/') ?: nearest) = '\0';
    return !node->is_sent;
}

bool selection_withholds_below(const Selection *selection, const char *folder)
{
    const Node *node = g_hash_table_lookup(selection->nodes, folder);
    return node && node->withholds_below;
}

size_t selection_count_ignored(const Selection *selection)
{
    return selection->ignored_count;
}

const char **selection_paths(const Selection *selection)
{
    return (const char **)g_hash_table_get_keys_as_array(selection->nodes, NULL);
}

const GPtrArray *selection_settings(const Selection *selection)
{
    return selection->settings;
}
