/* The values of --include or --exclude. Each is like a line of a .gitignore at the workspace's top,
 * and git does the matching. */
#pragma once

#include <stdint.h>

#include "cow-store/base/error.h"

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
