#include "engine/operations/brood.h"
#include "engine/operations/policy.h"
#include "engine/operations/shot.h"
#include "snapshot/label.h"

enum {
    MAX_FORKS = 1000
};

static bool check_options(Engine *engine, const ForkOptions *options, GError **error)
{
    if (options->count > MAX_FORKS)
        return fail(error, TINE_ERROR_INVALID, "one request can make at most %d forks", MAX_FORKS);
    if (text_or_null(options->name) && text_or_null(options->prefix))
        return fail(error, TINE_ERROR_INVALID, "give either a name or a prefix");
    if (text_or_null(options->name) && options->count > 1)
        return fail(error, TINE_ERROR_INVALID, "%u forks cannot share one name; give a prefix",
                    options->count);
    return labels_check(options->labels, error) &&
           policy_check_added(engine, &options->policy.added, error);
}

static Claim *claim_names(Engine *engine, const ForkOptions *options, Entry *source, GError **error)
{
    if (text_or_null(options->name))
        return catalog_claim(engine->catalog, KIND_VM, options->name, NULL, error);
    const char *stem = text_or_null(options->prefix) ? options->prefix : source->name;
    return catalog_claim_numbered(engine->catalog, KIND_VM, stem, MAX(options->count, 1), error);
}

/* The parent's turn ends here: it need not wait for its forks to start. */
static Entry *snapshot_source(Engine *engine, Entry *source, Task *task, GError **error)
{
    if (entry_kind(source) == KIND_SNAPSHOT)
        return entry_ref(source);
    g_autoptr(Job) job = job_begin(engine, source->id, task, error);
    return job ? job_snapshot(job, &(ShotOptions){.automatic = true}, error) : NULL;
}

static GPtrArray *fork_source(Engine *engine, const ForkOptions *options, Entry *source,
                              Entry **snapshot_out, Task *task, GError **error)
{
    g_autoptr(Claim) names =
        check_options(engine, options, error) ? claim_names(engine, options, source, error) : NULL;
    g_autoptr(Entry) snapshot = names ? snapshot_source(engine, source, task, error) : NULL;
    if (!snapshot)
        return NULL;

    BroodSpec spec = {
        .source = snapshot,
        .profile = snapshot->snapshot->profile,
        .content = content_from_record(snapshot->snapshot->content),
        .names = names,
        .count = MAX(options->count, 1),
        .labels = options->labels,
        .policy = &options->policy,
        .action = "forked",
        .event = options->exact ? NULL : "fork",
    };
    GPtrArray *vms = brood_start(engine, &spec, task, error);
    if (vms)
        *snapshot_out = g_steal_pointer(&snapshot);
    else if (snapshot != source)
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
