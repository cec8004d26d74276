/* The files of a build on the user's machine. Calls block. */
#pragma once

#include "cow-store/base/error.h"
#include "images/dockerfile/ignore.h"

typedef struct {
    GBytes *dockerfile;
    char *context;      /* NULL if none is to be sent */
    char *dockerignore; /* its path, or NULL */
} BuildSources;

/* `file` is a Dockerfile, a folder that has one, or "-" for stdin. An empty `context` means the
 * file's folder. Fills a zeroed `sources`, which is to be cleared either way. */
bool build_sources_find(BuildSources *sources, const char *file, const char *context,
                        GError **error);
void build_sources_clear(BuildSources *sources);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(BuildSources, build_sources_clear)

/* With a NULL `path`, the result excludes nothing. Free with ignore_free(). */
Ignore *dockerignore_load(const char *path, GError **error);
