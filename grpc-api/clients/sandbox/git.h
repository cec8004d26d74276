/* The parts of a workspace that are git's own. Whoever writes there can have the host run anything
 * at its next `git status`, and no diff would show it. */
#pragma once

#include "grpc-api/clients/sandbox/selection.h"

typedef struct GitGuard GitGuard;

/* `top` is the workspace's real path. Reads the symlinks and `.git` files that `selection` saw. */
GitGuard *git_guard_new(const char *top, const Selection *selection);
void git_guard_free(GitGuard *guard);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GitGuard, git_guard_free)

/* Whether `path` is at or below a `.git`, or a place to which one leads. */
bool git_guard_covers(const GitGuard *guard, const char *path);

/* Whether the way to such a place goes through `path`. */
bool git_guard_passes(const GitGuard *guard, const char *path);

/* Whether git's config or global excludes are read from `path`, or would be if it were there. */
bool git_guard_has_settings_in(const GitGuard *guard, const char *path);

/* Whether some file system takes the last name of `path` for ".gitignore". */
bool git_is_ignore_file(const char *path);
