/* Snapshots and forks. A fork of a VM is a snapshot, and a batch of VMs that start from it. */
#include <inttypes.h>

#include "engine/core/pending-snapshot.h"
#include "engine/operations/lifecycle/schedule.h"
#include "engine/operations/lifecycle/start-batch.h"
#include "snapshot/label.h"

Entry *engine_snapshot(Engine *engine, const char *reference, const char *name, GHashTable *labels,
                       Task *task, GError **error)
{
    g_autoptr(Lock) name_lock = NULL;
    if (!engine_lock_name(engine, LOCK_SNAPSHOT_NAME, name, &name_lock, task, error))
        return NULL;
    g_autoptr(Job) job = job_begin(engine, reference, JOB_HOST_ONLY, task, error);
    if (!job)
        return NULL;
    SnapshotOptions options = {.name = text_or_null(name), .labels = labels};
    g_autoptr(PendingSnapshot) pending =
        pending_snapshot_capture(engine, job->vm, job->entry, &options, error);
    Entry *snapshot = pending ? pending_snapshot_finish(pending, job, NULL, error) : NULL;
    if (!snapshot)
        fail_context(error, "cannot snapshot '%s'", job->entry->name);
    return snapshot;
}

static bool check_options(Engine *engine, const ForkOptions *options, GError **error)
{
    uint64_t max_forks = home_settings(engine_home(engine))->max_forks;
    if (options->count > max_forks)
        return fail(error, TINE_ERROR_INVALID,
                    "one request can make at most %" PRIu64
                    " forks; raise max-forks in " SETTINGS_FILE,
                    max_forks);
    if (text_or_null(options->name) && text_or_null(options->prefix))
        return fail(error, TINE_ERROR_INVALID, "give either a name or a prefix");
    if (text_or_null(options->name) && options->count > 1)
        return fail(error, TINE_ERROR_INVALID, "%u forks cannot share one name; give a prefix",
                    options->count);
    return labels_check(options->labels, error) && schedule_check(&options->schedule.own, error) &&
           policy_check_added(engine, &options->policy.added, error);
}

static NameReservation *reserve_names(Engine *engine, const ForkOptions *options, Entry *source,
                                      GError **error)
{
    if (text_or_null(options->name))
        return catalog_reserve_name(engine_catalog(engine), KIND_VM, options->name, NULL, error);
    const char *stem = text_or_null(options->prefix) ? options->prefix : source->name;
    return catalog_reserve_numbered_names(engine_catalog(engine), KIND_VM, stem,
                                          MAX(options->count, 1), error);
}

static GPtrArray *fork_snapshot(Engine *engine, const StartSpec *spec, Entry *snapshot, Task *task,
                                GError **error)
{
    Content content = content_from_record(snapshot->snapshot->content);
    return start_batch_run(engine, spec, snapshot, snapshot->snapshot->profile, &content, task,
                           error);
}

/* Sets `*snapshot` once that is committed, even if the forks then fail. */
static GPtrArray *fork_vm(Engine *engine, const StartSpec *spec, const char *id, Entry **snapshot,
                          Task *task, GError **error)
{
    /* Pause the parent, copy what has changed, and let it run on. */
    g_autoptr(Job) job = job_begin(engine, id, JOB_MODIFY, task, error);
    if (!job)
        return NULL;
    g_autoptr(Entry) parent = entry_ref(job->entry); /* which the launch borrows from */
    g_autoptr(PendingSnapshot) pending = pending_snapshot_capture(
        engine, job->vm, parent, &(SnapshotOptions){.automatic = true}, error);
    if (!pending)
        return NULL;
    g_autoptr(EntryPin) pin = entry_pins_add_id(engine_pins(engine), pending->entry.id);
    Capture *capture = pending->capture;

    /* Start the forks from that copy, on other threads, unless the store is the quicker way. */
    g_autoptr(Launch) launch = NULL;
    if (!capture_prepare_launch(capture, parent->vm->profile, spec->count, &launch, error))
        return NULL;
    g_autoptr(StartBatch) forks =
        launch ? start_batch_begin(engine, spec, &pending->entry, &capture->content.disk, launch,
                                   task, error)
               : NULL;
    if (launch && !forks)
        return NULL;

    /* Meanwhile, store and commit the snapshot. The parent need not wait for its forks. */
    *snapshot = pending_snapshot_finish(pending, job, NULL, error);
    g_clear_pointer(&job, job_end);
    if (!*snapshot)
        return NULL;

    /* Commit the forks together, once all are ready. */
    return forks ? start_batch_commit(forks, *snapshot, &capture->content.memory, error)
                 : fork_snapshot(engine, spec, *snapshot, task, error);
}

static GPtrArray *fork_source(Engine *engine, const ForkOptions *options, Entry *source,
                              Entry **snapshot_out, Task *task, GError **error)
{
    g_autoptr(Lock) name_lock = NULL;
    if (!check_options(engine, options, error) ||
        !engine_lock_name(engine, LOCK_VM_NAME, options->name, &name_lock, task, error))
        return NULL;
    g_autoptr(NameReservation) names = reserve_names(engine, options, source, error);
    g_autoptr(VmReservation) reservation =
        names ? engine_reserve_new_vms(engine, MAX(options->count, 1), error) : NULL;
    if (!reservation)
        return NULL;

    const StartSpec spec = {
        .names = names,
        .count = MAX(options->count, 1),
        .labels = options->labels,
        .policy = &options->policy,
        .schedule = &options->schedule,
        .action = "forked",
        .event = options->exact ? NULL : "fork",
    };
    /* If the forks fail, their snapshot goes, and the one before is a VM's latest again. */
    g_autoptr(EntryPin) previous = entry_pins_add_id(engine_pins(engine), source->parent ?: "");
    g_autoptr(Entry) snapshot = entry_kind(source) == KIND_SNAPSHOT ? entry_ref(source) : NULL;
    GPtrArray *vms = snapshot ? fork_snapshot(engine, &spec, snapshot, task, error)
                              : fork_vm(engine, &spec, source->id, &snapshot, task, error);
    if (vms)
        *snapshot_out = g_steal_pointer(&snapshot);
    else if (snapshot && snapshot != source)
        catalog_remove(engine_catalog(engine), snapshot->id, NULL);
    return vms;
}

GPtrArray *engine_fork(Engine *engine, const ForkOptions *options, Entry **snapshot, Task *task,
                       GError **error)
{
    g_autoptr(Entry) source =
        catalog_resolve(engine_catalog(engine), options->source, KIND_VM | KIND_SNAPSHOT, error);
    if (!source)
        return NULL;
    GPtrArray *vms = fork_source(engine, options, source, snapshot, task, error);
    if (!vms)
        fail_context(error, "cannot fork '%s'", source->name);
    return vms;
}
