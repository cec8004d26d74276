/* A build's context: the files of a tar archive, as a tree that COPY chooses from. Nothing is
 * unpacked, so no path or link in it can lead to a file of the host. Calls block. */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

#include "cow-store/base/task.h"

typedef struct ContextFile ContextFile;
struct ContextFile {
    char *name;
    ContextFile *parent; /* the top's is itself */
    mode_t mode;         /* with its type: a file, a folder, a symlink or a FIFO */
    struct timespec modified;
    uint64_t offset, size_bytes; /* of a file's content in the archive */
    char *target;                /* of a symlink */
    GTree *children;             /* of a folder: name -> ContextFile */
    GTree *attributes;           /* extended ones: name -> GBytes; NULL if it has none */
};

typedef struct {
    int fd;
    ContextFile *top;
} Context;

/* `fd` is an uncompressed archive or an empty file, and must outlive the context. */
Context *context_open(int fd, Task *task, GError **error);
void context_free(Context *context);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Context, context_free)

typedef bool (*ContentFunc)(const uint8_t *bytes, size_t size, void *data, GError **error);

/* Hands over a file's content in pieces that fit a message to a guest. */
bool context_read(const Context *context, const ContextFile *file, ContentFunc take, void *data,
                  GError **error);

/* What one COPY takes from the context, from which it borrows. */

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
