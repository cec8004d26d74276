#include <inttypes.h>

#include "engine/core/reservation.h"
#include "engine/operations/lifecycle/start-batch.h"
#include "engine/operations/network/policy.h"
#include "engine/operations/lifecycle/schedule.h"
#include "engine/core/pending-snapshot.h"
#include "snapshot/label.h"

static bool check_options(Engine *engine, const ForkOptions *options, GError **error)
{
    uint64_t max_forks = engine->platform->settings.max_forks;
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

static Claim *claim_names(Engine *engine, const ForkOptions *options, Entry *source, GError **error)
{
    if (text_or_null(options->name))
        return catalog_claim(engine->catalog, KIND_VM, options->name, NULL, error);
    const char *stem = text_or_null(options->prefix) ? options->prefix : source->name;
    return catalog_claim_numbered(engine->catalog, KIND_VM, stem, MAX(options->count, 1), error);
}

static GPtrArray *fork_snapshot(Engine *engine, BroodSpec *spec, Entry *snapshot, Task *task,
                                GError **error)
{
    spec->source = snapshot;
    spec->profile = snapshot->snapshot->profile;
    spec->content = content_from_record(snapshot->snapshot->content);
    g_autoptr(Hold) hold = hold_entry(engine->holds, snapshot, error);
    return hold ? brood_start(engine, spec, task, error) : NULL;
}

/* The forks start from the capture itself, while it is stored and committed. Sets `*snapshot` once
 * that exists, even if they then fail. */
static GPtrArray *fork_vm(Engine *engine, BroodSpec *spec, const char *id, Entry **snapshot,
                          Task *task, GError **error)
{
    g_autoptr(Job) job = job_begin(engine, id, task, error);
    if (!job)
        return NULL;
    g_autoptr(Entry) parent = entry_ref(job->entry); /* which the shot borrows from */
    g_autoptr(Shot) shot =
        shot_begin(engine, job->vm, parent, &(ShotOptions){.automatic = true}, error);
    g_autoptr(Launch) launch = NULL;
    if (!shot ||
        !capture_prepare_launch(shot->capture, parent->vm->profile, spec->count, &launch, error))
        return NULL;

    g_autoptr(Hold) hold = hold_draft(engine->holds, shot->entry.id);
    spec->source = &shot->entry;
    spec->content.disk = shot->capture->content.disk;
    g_autoptr(Brood) brood = launch ? brood_begin(engine, spec, launch, task, error) : NULL;
    *snapshot = brood || !launch ? shot_finish(shot, job, error) : NULL;
    /* The parent need not wait for its forks. */
    g_clear_pointer(&job, job_end);
    if (!*snapshot)
        return NULL;
    if (!brood)
        return fork_snapshot(engine, spec, *snapshot, task, error);
    spec->content.memory = shot->capture->content.memory;
    return brood_commit(brood, error);
}

static GPtrArray *fork_source(Engine *engine, const ForkOptions *options, Entry *source,
                              Entry **snapshot_out, Task *task, GError **error)
{
    g_autoptr(Turn) naming = NULL;
    if (!check_options(engine, options, error) ||
        !engine_await_name(engine, KIND_VM, options->name, &naming, task, error))
        return NULL;
    g_autoptr(Claim) names = claim_names(engine, options, source, error);
    g_autoptr(Booking) booking =
        names ? engine_book_new_vms(engine, MAX(options->count, 1), error) : NULL;
    if (!booking)
        return NULL;

    BroodSpec spec = {
        .names = names,
        .count = MAX(options->count, 1),
        .labels = options->labels,
        .policy = &options->policy,
        .schedule = &options->schedule,
        .action = "forked",
        .event = options->exact ? NULL : "fork",
    };
    /* If the forks fail, their snapshot goes, and the one before is a VM's latest again. */
    g_autoptr(Hold) previous = hold_draft(engine->holds, source->parent ?: "");
    g_autoptr(Entry) snapshot = entry_kind(source) == KIND_SNAPSHOT ? entry_ref(source) : NULL;
    GPtrArray *vms = snapshot ? fork_snapshot(engine, &spec, snapshot, task, error)
                              : fork_vm(engine, &spec, source->id, &snapshot, task, error);
    if (vms)
        *snapshot_out = g_steal_pointer(&snapshot);
    else if (snapshot && snapshot != source)
        catalog_remove(engine->catalog, snapshot->id, NULL);
    return vms;
}

GPtrArray *engine_fork(Engine *engine, const ForkOptions *options, Entry **snapshot, Task *task,
                       GError **error)
{
    g_autoptr(Entry) source =
        catalog_resolve(engine->catalog, options->source, KIND_VM | KIND_SNAPSHOT, error);
    if (!source)
        return NULL;
    GPtrArray *vms = fork_source(engine, options, source, snapshot, task, error);
    if (!vms)
        fail_context(error, "cannot fork '%s'", source->name);
    return vms;
}
