/* The points are the VM's checkpoints, oldest first, and then its present. Each round checks as
 * many as may run at once, evenly spaced among those that are still in question. */
#include "engine/core/scratch.h"
#include "engine/operations/explore/explore.h"

typedef struct {
    Engine *engine;
    const char *name;
    const BranchOptions *rules;
    Task *task;
    GPtrArray *points;
    Bisection *bisection;
    /* Those before `low` pass, and those from `high` on fail. */
    size_t low, high;
} Search;

static void probe_clear(void *data)
{
    Probe *probe = data;
    g_clear_pointer(&probe->checkpoint, entry_unref);
    outcome_free(probe->outcome);
}

void bisection_free(Bisection *bisection)
{
    g_array_unref(bisection->probes);
    g_free(bisection);
}

/* Follows the parents, so it leaves out what was undone and includes what a fork inherited. */
static GPtrArray *list_checkpoints(Catalog *catalog, Entry *latest)
{
    GPtrArray *checkpoints = entry_array_new();
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (Entry *each = catalog_get(catalog, latest->parent); each;) {
        g_autoptr(Entry) ancestor = each;
        if (!g_hash_table_add(seen, g_strdup(ancestor->id)) ||
            entry_kind(ancestor) != KIND_SNAPSHOT)
            break;
        if (ancestor->snapshot->occasion == RECORD__OCCASION__OCCASION_CHECKPOINT)
            g_ptr_array_insert(checkpoints, 0, (void *)entry_ref(ancestor));
        each = catalog_get(catalog, ancestor->parent);
    }
    return checkpoints;
}

/* A check that could not be run says nothing about its point. */
static bool note_result(Search *search, size_t point, Outcome *outcome, GError **error)
{
    bool is_present = point == search->bisection->checkpoints;
    Probe probe = {is_present ? NULL : entry_ref(search->points->pdata[point]), outcome};
    g_array_append_val(search->bisection->probes, probe);
    if (outcome->status == OUTCOME_ERROR)
        return fail(error, TINE_ERROR_FAILED, "the check did not run in a fork of '%s': %s",
                    is_present ? search->name : probe.checkpoint->name, outcome->detail);
    if (point < search->high && outcome->status == OUTCOME_PASSED)
        search->low = point + 1;
    else
        search->high = MIN(search->high, point);
    return true;
}

/* Of `count` points, evenly spaced from `first` up to `high`. */
static bool probe_points(Search *search, size_t first, size_t count, GError **error)
{
    g_autofree BranchSpec *specs = g_new0(BranchSpec, count);
    g_autofree size_t *points = g_new(size_t, count);
    for (size_t i = 0; i < count; i++) {
        points[i] = first + (i + 1) * (search->high - first + 1) / (count + 1) - 1;
        specs[i].origin = search->points->pdata[points[i]];
    }
    const BranchPlan plan = {
        .rules = search->rules, .stem = search->name, .specs = specs, .count = count};
    g_autoptr(GPtrArray) outcomes = branches_run(search->engine, &plan, search->task, error);
    for (size_t i = 0; outcomes && i < count; i++)
        if (!note_result(search, points[i], g_ptr_array_steal_index(outcomes, 0), error))
            return false;
    return outcomes != NULL;
}

static const Probe *find_probe(const Search *search, size_t point)
{
    const Bisection *bisection = search->bisection;
    Entry *checkpoint = point < bisection->checkpoints ? search->points->pdata[point] : NULL;
    const Probe *probe = &g_array_index(bisection->probes, Probe, 0);
    while (probe->checkpoint != checkpoint)
        probe++;
    return probe;
}

static bool search_run(Search *search, GError **error)
{
    size_t present = search->bisection->checkpoints;
    search->high = present + 1;
    if (!probe_points(search, present, 1, error))
        return false;
    while (search->low < search->high) {
        size_t count = MIN(MAX(search->rules->jobs, 1), search->high - search->low);
        if (!probe_points(search, search->low, count, error))
            return false;
    }
    if (search->high > present)
        return true;
    search->bisection->first_failure = find_probe(search, search->high);
    search->bisection->last_pass = search->high > 0 ? find_probe(search, search->high - 1) : NULL;
    return true;
}

static bool bisect(Search *search, Entry *vm, GError **error)
{
    Engine *engine = search->engine;
    if (!search->rules->check)
        return fail(error, TINE_ERROR_INVALID, "it needs a check");
    g_autoptr(Entry) present = branch_rules_check(engine, search->rules, error)
                                   ? scratch_snapshot_take(engine, vm, search->task, error)
                                   : NULL;
    if (!present)
        return false;
    g_autoptr(GPtrArray) points = list_checkpoints(engine_catalog(engine), present);
    if (points->len == 0)
        return fail(error, TINE_ERROR_WRONG_STATE,
                    "it has no checkpoints; 'tine exec --checkpoint' takes one");
    search->bisection->checkpoints = points->len;
    g_ptr_array_add(points, (void *)entry_ref(present));
    search->points = points;
    return search_run(search, error);
}

Bisection *engine_bisect(Engine *engine, const char *vm, const BranchOptions *rules, Task *task,
                         GError **error)
{
    g_autoptr(Entry) entry = catalog_resolve(engine_catalog(engine), vm, KIND_VM, error);
    if (!entry)
        return NULL;
    g_autoptr(Bisection) bisection = g_new0(Bisection, 1);
    bisection->probes = g_array_new(false, false, sizeof(Probe));
    g_array_set_clear_func(bisection->probes, probe_clear);
    Search search = {.engine = engine,
                     .name = entry->name,
                     .rules = rules,
                     .task = task,
                     .bisection = bisection};
    if (bisect(&search, entry, error))
        return g_steal_pointer(&bisection);
    fail_context(error, "cannot bisect '%s'", entry->name);
    return NULL;
}
