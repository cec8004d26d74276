/* The files of a build on the user's machine. Calls block. */
#pragma once

#include "grpc-api/clients/cli/streams/upload.h"
#include "images/dockerfile/ignore.h"

typedef struct {
    GBytes *dockerfile;
    char *context; /* NULL if none is to be sent */
    Ignore *ignore;
} BuildSources;

/* `file` is a Dockerfile, a folder that has one, or "-" for stdin. An empty `context` means the
 * file's folder. Fills a zeroed `sources`, which is to be cleared either way. */
bool build_sources_find(BuildSources *sources, const char *file, const char *context,
                        GError **error);
void build_sources_clear(BuildSources *sources);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(BuildSources, build_sources_clear)

/* Sends the context, without what is ignored. */
bool build_sources_send(const BuildSources *sources, Upload *call, GError **error);
