/* What git ignores in the part of a workspace that one repository governs. Paths are relative to
 * the workspace. Calls block. */
#pragma once

#include <stdint.h>

#include "cow-store/base/error.h"

typedef struct IgnoreRules IgnoreRules;

/* For the top of a workspace, given by its real path. It need not be in a repository. */
IgnoreRules *ignore_rules_for_top(const char *top, GError **error);

/* Sets `*inner` to the rules of the submodule or other repository at `folder`, or to NULL. */
bool ignore_rules_find_inner(const IgnoreRules *outer, const char *folder, IgnoreRules **inner,
                             GError **error);

void ignore_rules_free(IgnoreRules *rules);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(IgnoreRules, ignore_rules_free)

/* Whether it is tracked, or is a folder with something tracked below it. */
bool ignore_rules_track(const IgnoreRules *rules, const char *path);

/* The set of those `paths` that a rule matches, tracked or not. It borrows them. */
GHashTable *ignore_rules_match(const IgnoreRules *rules, const GPtrArray *paths, GError **error);

/* Adds the whole path of each file, other than a .gitignore, that has a say in the rules: configs,
 * what they include, and lists of excludes. They need not exist. `paths` frees with g_free(). */
bool ignore_rules_list_settings(const IgnoreRules *rules, GPtrArray *paths, GError **error);

/* The values of --include or --exclude. Each is like a line of a .gitignore at the workspace's top,
 * and git does the matching. */
typedef struct {
    char **texts;
    size_t count;
} Patterns;

/* An Option.parse. */
bool pattern_check(const char *text, uint64_t *unused, GError **error);

/* The set of those `paths` that a pattern matches, or that lie in a folder that one does. A
 * folder's path ends in a slash. Inside a `.git`, only patterns with ".git/" count, so that
 * "objects" breaks no repository. Blocks. */
GHashTable *patterns_match(const Patterns *patterns, const GPtrArray *paths, GError **error);
