/* A process's command and its newest output, in a mapped file of the agent's home. The output is a
 * ring, with a bit for each byte that says whether it came from stderr. Offsets count from the
 * process's first byte. The layout is part of HOME_FORMAT. */
#pragma once

#include <sys/types.h>

#include "guest-agent/core/failure.h"

enum {
    LOG_BYTES = 1024 * 1024,
    LOG_COMMAND_BYTES = 4000,
};

typedef struct Log Log;

/* Makes the file if there is none. */
Log *log_open(const char *path, Failure *failure);
void log_close(Log *log);

/* Keeps as much as fits. */
void log_set_command(Log *log, char *const *command, size_t count);

/* An array, to be freed with free(), of strings that last as long as the log. */
char **log_command(Log *log, size_t *count);

/* Reads up to `size` bytes from `fd` into the place for `offset`, as read() does. */
ssize_t log_fill(Log *log, uint64_t offset, int fd, size_t size, bool from_stderr);

/* Points `output` at up to `size` bytes from `offset`, all from one of stdout and stderr. */
void log_read(Log *log, uint64_t offset, size_t size, Agent__Output *output);
