/* Progress on stderr: one line that is redrawn on a terminal, and otherwise a line for each step.
 * It is redrawn while the default GMainContext runs. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct Progress Progress;

typedef enum {
    PROGRESS_STEPS, /* work in several steps, each of which is worth a line in a log */
    PROGRESS_QUIET, /* the same, but only a terminal shows them */
    PROGRESS_BYTES, /* one transfer, which only a terminal shows */
} ProgressKind;

Progress *progress_new(ProgressKind kind);

/* Leaves the cursor at the start of an empty line. */
void progress_free(Progress *progress);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Progress, progress_free)

/* `total` is 0 where it is unknown. */
void progress_update(Progress *progress, const char *step, uint64_t done, uint64_t total);
