/* Writes a sequence of TreeParts as files. Calls block. Folders are merged, and all else is made
 * under a temporary name and renamed once it is whole. */
#pragma once

#include "guest-agent/files/ownership.h"
#include "guest-agent/files/path.h"

typedef struct TreeWriter TreeWriter;

typedef struct {
    /* With an owner, sockets, devices and extended attributes that cannot be set are left out.
     * Without one the copy is exact: it has the entries' owners, and each of those is a failure. */
    const Owner *owner;
    bool keeps_attributes; /* as UploadDestination says */
} WriteOptions;

/* `top`, `path`, which messages call it, and the owner must outlive the writer. */
TreeWriter *tree_writer_new(const AtPath *top, Path path, WriteOptions options);

/* For scoped(). Removes a file that is not whole. */
void tree_writer_free(TreeWriter **pointer);

/* A TreeSink, whose `data` is the writer. */
bool tree_writer_take(const Agent__TreePart *part, void *data, Failure *failure);

/* `totals` borrows from the writer. */
bool tree_writer_finish(TreeWriter *writer, Agent__UploadResponse *totals, Failure *failure);

/* Fills `name` with a random one. */
void temporary_name_generate(char name[NAME_MAX + 1]);
