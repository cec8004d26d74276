/* Replaces pages of a tree, in ascending order. The nodes above them are rewritten once, at the
 * end. Private to cow-store. */
#pragma once

#include "cow-store/tree/tree.h"

typedef struct TreeEditor TreeEditor;

TreeEditor *tree_editor_new(Ingest *ingest, const Tree *base);
void tree_editor_free(TreeEditor *editor);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TreeEditor, tree_editor_free)

/* Takes the pages from `first` up to `end` from the same place in a file. */
bool tree_editor_copy(TreeEditor *editor, int fd, uint64_t first, uint64_t end, GError **error);

bool tree_editor_finish(TreeEditor *editor, Tree *out, GError **error);
