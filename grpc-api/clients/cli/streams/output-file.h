/* What `-o FILE` names. A plain file is replaced in one step, so that it never holds half a result,
 * and a signal leaves nothing beside it. `-` is stdout. One may be open at a time. */
#pragma once

#include <sys/types.h>

#include "grpc-api/clients/cli/invocation.h"

typedef struct OutputFile OutputFile;

/* Refuses as wrong usage a missing -o, and `what`, such as "a PNG", on a stdout that is a terminal
 * or is wanted for JSON. */
bool output_file_check(Invocation *invocation, const char *what, GError **error);

/* `mode` is for a file that is new. */
OutputFile *output_file_open(const char *path, mode_t mode, GError **error);
bool output_file_write(OutputFile *file, const void *data, size_t size, GError **error);

/* Makes it durable, and gives it its name. */
bool output_file_commit(OutputFile *file, GError **error);

void output_file_free(OutputFile *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(OutputFile, output_file_free)
