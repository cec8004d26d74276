/* Which of a workspace's files are sent: all but those that are excluded, and those that git
 * ignores and that are not included. It is settled once, so nothing that a guest does to an ignore
 * file can change it. Paths are relative to the workspace. */
#pragma once

#include "grpc-api/clients/sandbox/ignore-rules.h"

typedef struct Selection Selection;

/* `top` is the workspace's real path, and `top_fd` is open on it. Blocks. */
Selection *selection_new(const char *top, int top_fd, const Patterns *includes,
                         const Patterns *excludes, GError **error);
void selection_free(Selection *selection);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Selection, selection_free)

/* False too for what has been made since. */
bool selection_sends(const Selection *selection, const char *path);

/* Whether `path` is at or below something that was left out. */
bool selection_withholds(const Selection *selection, const char *path);

/* Whether something below the folder was left out. */
bool selection_withholds_below(const Selection *selection, const char *folder);

/* How many were left out because git ignores them. A whole folder counts as one. */
size_t selection_count_ignored(const Selection *selection);

/* All that it looked at, sent or not, in no order. Free the array alone, with g_free(). */
const char **selection_paths(const Selection *selection);

/* As from ignore_rules_list_settings(), for all of its repositories. */
const GPtrArray *selection_settings(const Selection *selection);
