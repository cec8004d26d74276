/* Where a recording begins: a moment of a VM or a snapshot, with memory, TCG and one CPU. It makes
 * no entry. Calls block. */
#pragma once

#include "engine/core/core.h"

typedef struct {
    Entry *given; /* the source's moment, which has its policy and its place in the audit record */
    Entry *moment;
    char *parent; /* the id of a snapshot, or empty */
    uint64_t added_bytes;
} Origin;

/* With `cold`, the moment is of the source's disk, freshly booted with no network. */
Origin *origin_take(Engine *engine, Entry *source, bool cold, Task *task, GError **error);
void origin_free(Origin *origin);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Origin, origin_free)
