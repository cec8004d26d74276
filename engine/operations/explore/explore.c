/* Until the race is over, its origin and the ends of its branches are moments. They enter the
 * catalog in one commit, so a race that is cut short, even by a crash, leaves no entry. */
#include "engine/operations/explore/explore.h"

#include "cow-store/base/fault.h"
#include "engine/core/scratch.h"
#include "engine/operations/lifecycle/lifecycle.h"

enum {
    MAX_BRANCHES = 1000
};

static bool check_options(Engine *engine, const ExploreOptions *options, Entry *source,
                          GError **error)
{
    if (options->count == 0 || options->count > MAX_BRANCHES)
        return fail(error, TINE_ERROR_INVALID, "give from 1 to %d commands to try", MAX_BRANCHES);
    if (options->promote && entry_kind(source) != KIND_VM)
        return fail(error, TINE_ERROR_INVALID,
                    "it is a snapshot, and only a VM can be rolled to the winner; use --keep");
    return race_check_rules(engine, &options->rules, error);
}

typedef struct {
    Record__Entry entry;
    Record__Snapshot snapshot;
    Claim *claim;
    Entry **place; /* of its moment */
} Keepsake;

static void keepsake_clear(void *keepsake)
{
    g_clear_pointer(&((Keepsake *)keepsake)->claim, claim_free);
}

static bool add_keepsake(Engine *engine, GArray *keepsakes, Entry **place, bool automatic,
                         GError **error)
{
    Keepsake keepsake = {**place, *(*place)->snapshot, NULL, place};
    keepsake.claim = catalog_claim(engine_catalog(engine), KIND_SNAPSHOT, NULL,
                                   keepsake.snapshot.vm_name, error);
    if (!keepsake.claim)
        return false;
    keepsake.entry.name = claim_name(keepsake.claim, 0);
    keepsake.snapshot.automatic = automatic;
    g_array_append_val(keepsakes, keepsake);
    return true;
}

/* Replaces each moment by its entry. */
static bool commit_keepsakes(Engine *engine, GArray *keepsakes, GError **error)
{
    g_autofree const Record__Entry **drafts = g_new(const Record__Entry *, keepsakes->len);
    for (size_t i = 0; i < keepsakes->len; i++) {
        Keepsake *keepsake = &g_array_index(keepsakes, Keepsake, i);
        keepsake->entry.snapshot = &keepsake->snapshot;
        drafts[i] = &keepsake->entry;
    }
    g_autoptr(GPtrArray) entries =
        fault_check("explore.commit", error)
            ? catalog_commit(engine_catalog(engine), drafts, keepsakes->len, NULL, error)
            : NULL;
    for (size_t i = 0; entries && i < entries->len; i++) {
        Entry **place = g_array_index(keepsakes, Keepsake, i).place;
        entry_unref(*place);
        *place = entry_ref(entries->pdata[i]);
    }
    return entries != NULL;
}

static bool keep(Engine *engine, Exploration *exploration, Entry *source, uint32_t wanted,
                 GError **error)
{
    g_autoptr(GArray) keepsakes = g_array_new(false, false, sizeof(Keepsake));
    g_array_set_clear_func(keepsakes, keepsake_clear);
    if (exploration->origin != source &&
        !add_keepsake(engine, keepsakes, &exploration->origin, true, error))
        return false;
    for (size_t i = 0; i < exploration->outcomes->len; i++) {
        Outcome *outcome = exploration->outcomes->pdata[i];
        if (outcome->end && !add_keepsake(engine, keepsakes, &outcome->end, i >= wanted, error))
            return false;
    }
    return commit_keepsakes(engine, keepsakes, error);
}

static bool conclude(Engine *engine, Exploration *exploration, Entry *source,
                     const ExploreOptions *options, Task *task, GError **error)
{
    g_ptr_array_sort(exploration->outcomes, outcome_compare);
    Outcome *best = exploration->outcomes->pdata[0];
    exploration->promoted = options->promote && best->status == OUTCOME_PASSED;
    if (!exploration->promoted && options->keep == 0)
        g_clear_pointer(&best->end, entry_unref);
    if (!best->end) {
        if (exploration->origin != source)
            g_clear_pointer(&exploration->origin, entry_unref);
        return true;
    }

    g_autoptr(EntryPin) pin = entry_pins_add_id(engine_pins(engine), best->end->id);
    if (!keep(engine, exploration, source, options->keep, error))
        return false;
    if (!exploration->promoted)
        return true;
    fault_point("explore.committed");
    g_autoptr(Entry) vm = engine_rollback(engine, source->id, best->end->id, false, task, error);
    if (!vm)
        return fail_context(error, "branch %u won, and is kept as '%s'", best->number,
                            best->end->name);
    exploration->replaced = catalog_get(engine_catalog(engine), vm->vm->undo[vm->vm->n_undo - 1]);
    return true;
}

static Exploration *explore(Engine *engine, Entry *source, const ExploreOptions *options,
                            Task *task, GError **error)
{
    g_autoptr(Exploration) exploration = g_new0(Exploration, 1);
    g_autoptr(EntryPin) pin = check_options(engine, options, source, error)
                                  ? entry_pins_add(engine_pins(engine), source, error)
                                  : NULL;
    exploration->origin = pin ? scratch_snapshot_take(engine, source, task, error) : NULL;
    if (!exploration->origin)
        return NULL;

    g_autofree Entrant *entrants = g_new(Entrant, options->count);
    for (size_t i = 0; i < options->count; i++)
        entrants[i] = (Entrant){exploration->origin, options->attempts[i]};
    const RacePlan plan = {
        .rules = &options->rules,
        .stem = source->name,
        .entrants = entrants,
        .count = options->count,
        .keep = MAX(options->keep, options->promote),
        .ends_at_first_pass = options->first,
    };
    exploration->outcomes = race_run(engine, &plan, task, error);
    return exploration->outcomes && conclude(engine, exploration, source, options, task, error)
               ? g_steal_pointer(&exploration)
               : NULL;
}

Exploration *engine_explore(Engine *engine, const ExploreOptions *options, Task *task,
                            GError **error)
{
    g_autoptr(Entry) source =
        catalog_resolve(engine_catalog(engine), options->source, KIND_VM | KIND_SNAPSHOT, error);
    if (!source)
        return NULL;
    Exploration *exploration = explore(engine, source, options, task, error);
    if (!exploration)
        fail_context(error, "cannot explore from '%s'", source->name);
    return exploration;
}

void exploration_free(Exploration *exploration)
{
    g_clear_pointer(&exploration->origin, entry_unref);
    g_clear_pointer(&exploration->replaced, entry_unref);
    g_clear_pointer(&exploration->outcomes, g_ptr_array_unref);
    g_free(exploration);
}
