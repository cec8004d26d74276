/* New VMs, all from the same content. Create and fork both come down to this. Blocks. */
#pragma once

#include "engine/engine-private.h"

typedef struct {
    /* Gives its labels, its image's name and, if it is a snapshot, lineage. */
    const Record__Entry *source;
    const Record__Profile *profile;
    Content content; /* committed */
    const Claim *names;
    size_t count;
    GHashTable *labels;
    const PolicyOptions *policy;     /* checked with policy_check_added() */
    const ScheduleOptions *schedule; /* checked with schedule_check() */
    const char *action;              /* for the audit record */
    const char *event;               /* as in a Greeting */
    bool leased;
} BroodSpec;

/* Returns their entries. They are committed together once all are ready, or none remains. */
GPtrArray *brood_start(Engine *engine, const BroodSpec *spec, Task *task, GError **error);

/* The same in steps, for a source that is still a draft. The VMs start in the background, and until
 * brood_commit() they need only the disk of the spec's content. `spec` and `launch` must outlive
 * the brood. Freeing one that was not committed removes its VMs. */
typedef struct Brood Brood;
Brood *brood_begin(Engine *engine, const BroodSpec *spec, const Launch *launch, Task *task,
                   GError **error);
GPtrArray *brood_commit(Brood *brood, GError **error);
void brood_free(Brood *brood);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Brood, brood_free)
