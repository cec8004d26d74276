/* From a run of TreeParts to files. Folders are merged, and all else is made under a passing name
 * and renamed once it is whole. */
#pragma once

#include "guest-agent/files/place.h"

typedef struct TreeWriter TreeWriter;

typedef enum {
    TREE_UPLOAD, /* all belongs to the agent's user, and sockets and devices are left out */
    TREE_EXACT,  /* owners are kept, and what cannot be made is a failure */
} TreePurpose;

/* `top` and `path`, which messages call it, must outlive the writer. */
TreeWriter *tree_writer_new(const Place *top, Path path, TreePurpose purpose);

/* For scoped(). Removes a file that is not whole. */
void tree_writer_free(TreeWriter **pointer);

/* A TreeSink, whose `data` is the writer. */
bool tree_writer_take(const Agent__TreePart *part, void *data, Failure *failure);

bool tree_writer_finish(TreeWriter *writer, Agent__UploadResponse *totals, Failure *failure);

/* Fills `name` with one that is not in use, short of great bad luck. */
void passing_name_generate(char name[NAME_MAX + 1]);
