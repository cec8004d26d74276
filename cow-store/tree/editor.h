/* Replaces pages of a tree, in ascending order. The nodes above them are rewritten once, at the
 * end. Private to the store. */
#pragma once

#include "cow-store/tree/tree.h"

typedef struct TreeEditor TreeEditor;

TreeEditor *tree_editor_new(Ingest *ingest, const Tree *base);
void tree_editor_free(TreeEditor *editor);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TreeEditor, tree_editor_free)

/* As tree_update(), for arguments that are known to be right. */
bool tree_editor_put(TreeEditor *editor, const uint64_t *numbers, const void *pages, size_t count,
                     GError **error);

/* Takes the pages from `first` up to `end` from the same place in a file. Not to be mixed with
 * tree_editor_put(). */
bool tree_editor_copy(TreeEditor *editor, int fd, uint64_t first, uint64_t end, GError **error);

bool tree_editor_finish(TreeEditor *editor, Tree *out, GError **error);
