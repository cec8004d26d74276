/* What one COPY takes from the context. It borrows from that. Calls block. */
#pragma once

#include "engine/operations/dockerfile/context.h"

typedef struct {
    char *path; /* from the destination, if that is a folder */
    const ContextFile *file;
} Selected;

typedef struct {
    const Context *context;
    GArray *files; /* of Selected, each after its folder */
    /* Of the sources, once wildcards are expanded. A folder stands for what is in it. */
    size_t file_sources, folder_sources;
} Selection;

/* A source without wildcards must exist. */
Selection *selection_new(const Context *context, GStrv sources, GError **error);
void selection_free(Selection *selection);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Selection, selection_free)

/* Adds paths, modes, targets and content to `digest`, and no times. */
bool selection_digest(const Selection *selection, GChecksum *digest, Task *task, GError **error);
