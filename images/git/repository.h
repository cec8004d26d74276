/* Asks the git program what a repository ignores and tracks. The repository may be another user's,
 * and no program that its config names is run. Paths are relative to the working tree. Calls block.
 *
 * libgit2 is not used, since it differs from git on negated patterns, and cannot read every index.
 */
#pragma once

#include "cow-store/base/error.h"

typedef struct {
    char *work_tree;
    char *git_directory;
    bool is_temporary;
    bool skips_global_excludes; /* the user's core.excludesFile */
} Repository;

/* Sets `*found` to the repository whose `.git` is in `work_tree`, an absolute path, or to NULL. */
bool repository_find(const char *work_tree, Repository **found, GError **error);

/* An empty one that lasts until it is freed, with `excludes` as its info/exclude. A `work_tree` of
 * NULL is an empty folder. */
Repository *repository_new_temporary(const char *work_tree, const char *excludes, GError **error);

void repository_free(Repository *repository);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Repository, repository_free)

/* The set of paths in the index. */
GHashTable *repository_list_tracked(const Repository *repository, GError **error);

/* The set of those `paths` that the ignore rules match, tracked or not. None may lie beyond a
 * symlink. A folder that is not in the working tree needs a slash at its end. */
GHashTable *repository_find_ignored(const Repository *repository, const GPtrArray *paths,
                                    GError **error);

/* Runs git, and returns its output as words that each ended in a NUL, or else as one word.
 * `repository` and `input` may be NULL. `arguments` end with NULL. Free with g_strfreev(). */
GStrv repository_run(const Repository *repository, const char *const *arguments,
                     const GString *input, GError **error);
