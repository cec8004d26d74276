/* New VMs, all from the same content. Create and fork both come down to this. Blocks. */
#pragma once

#include "engine/engine-private.h"

typedef struct {
    const Record__Entry
        *source; /* gives its labels, its image's name and, if a snapshot, lineage */
    const Record__Profile *profile;
    Content content; /* committed */
    const Claim *names;
    size_t count;
    GHashTable *labels;
    const PolicyOptions *policy; /* checked with policy_check_added() */
    const char *action;          /* for the audit record */
    const char *event;           /* as in a Greeting */
} BroodSpec;

/* Returns their entries. They are committed together once all are ready, or none remains. */
GPtrArray *brood_start(Engine *engine, const BroodSpec *spec, Task *task, GError **error);
