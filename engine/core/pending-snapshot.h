/* A snapshot between its capture and its commit. The VM's own change goes into the same
 * transaction, so each operation drafts that in between. Calls block. */
#pragma once

#include "engine/core/job.h"
#include "engine/vm/capture.h"

typedef struct {
    const char *name; /* NULL generates one */
    GHashTable *labels;
    bool automatic;
    Record__Occasion occasion;
    CaptureMode mode;
} ShotOptions;

typedef struct {
    Record__Entry entry; /* the snapshot's draft */
    Record__Snapshot snapshot;
    ContentDraft content;
    Claim *claim;
    GPtrArray *labels;
    Capture *capture;
} Shot;

/* `source` is the VM's entry, or a stand-in for a VM that has none. */
Shot *shot_take(Engine *engine, Vm *vm, const Record__Entry *source, const ShotOptions *options,
                GError **error);

/* Commits the snapshot with the VM's draft, and returns the snapshot. */
Entry *shot_commit(Shot *shot, Job *job, const VmDraft *draft, GError **error);

/* The same, for a VM that goes on from its new snapshot. This makes that the draft's parent. */
Entry *shot_go_on(Shot *shot, Job *job, VmDraft *draft, GError **error);

void shot_free(Shot *shot);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Shot, shot_free)

/* All of that, for a VM that changes in no other way: in two steps, between which the
 * draft has no content yet. */
Shot *shot_begin(Engine *engine, Vm *vm, const Record__Entry *source, const ShotOptions *options,
                 GError **error);
Entry *shot_finish(Shot *shot, Job *job, GError **error);
