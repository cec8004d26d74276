/* New VMs that all start from the same content. Create and fork both come down to this. They are
 * committed together once all are ready, or none remains. Calls block. */
#pragma once

#include "engine/core/core.h"
#include "engine/operations/lifecycle/lifecycle.h"

/* What the caller asks for, whatever the source. */
typedef struct {
    const NameReservation *names;
    size_t count;
    GHashTable *labels;
    const PolicyOptions *policy;     /* checked with policy_check_added() */
    const ScheduleOptions *schedule; /* checked with schedule_check() */
    const char *action;              /* for the audit record */
    const char *event;               /* as in a GuestSetup */
    bool leased;
} StartSpec;

/* Returns their entries. `source` is an image or a snapshot. It gives them labels, their image's
 * name and, if it is a snapshot, lineage. `content` is committed. If it has memory, it is the
 * source's, and the VMs come from a warm pool where they can. */
GPtrArray *start_batch_run(Engine *engine, const StartSpec *spec, Entry *source,
                           const Record__Profile *profile, const Content *content, Task *task,
                           GError **error);

/* The same in two steps, for a source that is still a draft. */
typedef struct StartBatch StartBatch;

/* The VMs start on other threads. Those use `spec` and `launch`, which must outlive the batch, and
 * nothing of `source`. */
StartBatch *start_batch_begin(Engine *engine, const StartSpec *spec, const Record__Entry *source,
                              const Tree *disk, const Launch *launch, Task *task, GError **error);

/* Waits for the VMs. `source` is committed by now, and so is `memory`, the tree of their RAM. */
GPtrArray *start_batch_commit(StartBatch *batch, Entry *source, const Tree *memory, GError **error);

/* Removes the VMs, unless they were committed. */
void start_batch_free(StartBatch *batch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(StartBatch, start_batch_free)
