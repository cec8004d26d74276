/* Runs one of the host's programs to its end, and leaves none of its processes behind. */
#pragma once

#include "cow-store/base/task.h"

typedef void (*ToolLineFunc)(const char *line, void *data);

typedef struct {
    const char *name;        /* for errors */
    const char *const *argv; /* the first is looked up on PATH */
    const char *directory;   /* NULL for the current one */
    GStrv environment;       /* NULL for ours */
    int input_fd;            /* 0 for none */
    /* On cancellation, or if we die, it gets SIGTERM and time to clean up, instead of SIGKILL. */
    bool cleans_up;
    ToolLineFunc on_line; /* gets stdout and stderr; may be NULL */
    void *data;
} Tool;

/* Blocks. The error quotes the first line that the tool marked as an error, or else its last. */
bool tool_run(const Tool *tool, Task *task, GError **error);
