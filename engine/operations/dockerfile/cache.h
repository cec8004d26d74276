/* The steps of earlier builds. Each is an automatic snapshot of a disk alone, which has a
 * `build_key`. Nothing depends on one, so any of them may be removed at any time. Calls block. */
#pragma once

#include "engine/core/core.h"
#include "engine/operations/dockerfile/selection.h"
#include "images/dockerfile/dockerfile.h"

/* A hash of the disk that the step starts from, of what it does, and of what it copies.
 * `selection` is NULL for RUN. Free with g_free(). */
char *step_cache_key(const Tree *disk, const Step *step, const Selection *selection, Task *task,
                     GError **error);

/* The newest with that key, or NULL. */
Entry *step_cache_find(Engine *engine, const char *key);

typedef struct {
    const char *key;
    const Step *step;
    const char *image_name; /* of the build, or NULL */
    Entry *previous;        /* the step before it, or the image after FROM */
    const Record__Profile *profile;
    Tree disk;
    Ingest *ingest;
} StepResult;

Entry *step_cache_add(Engine *engine, const StepResult *result, GError **error);
