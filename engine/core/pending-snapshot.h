/* A snapshot between its capture and its commit. The change to its VM goes into the same
 * transaction, so an operation drafts that in between. Calls block. */
#pragma once

#include "engine/core/job.h"
#include "engine/vm/capture.h"

typedef struct {
    const char *name; /* NULL generates one */
    GHashTable *labels;
    bool automatic;
    Record__Occasion occasion;
    CaptureMode mode;
} SnapshotOptions;

typedef struct {
    Record__Entry entry; /* the snapshot's draft */
    Record__Snapshot snapshot;
    ContentDraft content;
    NameReservation *name;
    GPtrArray *labels;
    Capture *capture;
} PendingSnapshot;

/* Captures the VM. `source` is its entry, or a draft for a VM that has none, and is borrowed. */
PendingSnapshot *pending_snapshot_capture(Engine *engine, Vm *vm, const Record__Entry *source,
                                          const SnapshotOptions *options, GError **error);

/* Hashes and compresses what was captured, which gives the draft its content. */
bool pending_snapshot_store(PendingSnapshot *pending, GError **error);

/* Commits the stored snapshot with the VM's draft, and returns the snapshot. */
Entry *pending_snapshot_commit(PendingSnapshot *pending, Job *job, const VmDraft *draft,
                               GError **error);

/* Stores and commits it, for a VM that runs on with it as its parent. `draft` is NULL if the VM
 * changes in no other way. */
Entry *pending_snapshot_finish(PendingSnapshot *pending, Job *job, VmDraft *draft, GError **error);

void pending_snapshot_free(PendingSnapshot *pending);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PendingSnapshot, pending_snapshot_free)
