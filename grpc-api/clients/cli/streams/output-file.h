/* What `-o FILE` names. A plain file is replaced in one step, so that it never holds half a result,
 * and a signal leaves no temporary file. `-` is stdout. One may be open at a time. */
#pragma once

#include <sys/types.h>

#include "grpc-api/clients/cli/arguments/invocation.h"

typedef struct OutputFile OutputFile;

/* A usage error if -o is missing, or is `-` while stdout is a terminal or is needed for --json.
 * `what` names the output in the message, such as "a PNG". */
bool output_file_check(Invocation *invocation, const char *what, GError **error);

/* `mode` is for a file that is new. */
OutputFile *output_file_open(const char *path, mode_t mode, GError **error);
bool output_file_write(OutputFile *file, const void *data, size_t size, GError **error);

/* Makes it durable, and gives it its name. */
bool output_file_commit(OutputFile *file, GError **error);

void output_file_free(OutputFile *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(OutputFile, output_file_free)
