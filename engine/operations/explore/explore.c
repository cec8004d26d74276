/* While the branches run, their origin and their end states are scratch snapshots. Those that are
 * kept enter the catalog in one commit, so a run that is cut short, even by a crash, leaves no
 * entry. */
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
    return branch_rules_check(engine, &options->rules, error);
}

/* A scratch snapshot on its way into the catalog. */
typedef struct {
    Record__Entry entry;
    Record__Snapshot snapshot;
    NameReservation *reserved;
    Entry **place; /* where the scratch snapshot is held */
} KeptSnapshot;

static void kept_snapshot_clear(void *kept)
{
    g_clear_pointer(&((KeptSnapshot *)kept)->reserved, name_reservation_free);
}

static bool add_kept(Engine *engine, GArray *all_kept, Entry **place, bool automatic,
                     GError **error)
{
    KeptSnapshot kept = {**place, *(*place)->snapshot, NULL, place};
    kept.reserved = catalog_reserve_name(engine_catalog(engine), KIND_SNAPSHOT, NULL,
                                         kept.snapshot.vm_name, error);
    if (!kept.reserved)
        return false;
    kept.entry.name = name_reservation_get(kept.reserved, 0);
    kept.snapshot.automatic = automatic;
    g_array_append_val(all_kept, kept);
    return true;
}

/* Replaces each scratch snapshot by its entry. */
static bool commit_kept(Engine *engine, GArray *all_kept, GError **error)
{
    g_autofree const Record__Entry **drafts = g_new(const Record__Entry *, all_kept->len);
    for (size_t i = 0; i < all_kept->len; i++) {
        KeptSnapshot *kept = &g_array_index(all_kept, KeptSnapshot, i);
        kept->entry.snapshot = &kept->snapshot;
        drafts[i] = &kept->entry;
    }
    g_autoptr(GPtrArray) entries =
        fault_check("explore.commit", error)
            ? catalog_commit(engine_catalog(engine), drafts, all_kept->len, NULL, error)
            : NULL;
    for (size_t i = 0; entries && i < entries->len; i++) {
        Entry **place = g_array_index(all_kept, KeptSnapshot, i).place;
        entry_unref(*place);
        *place = entry_ref(entries->pdata[i]);
    }
    return entries != NULL;
}

static bool keep(Engine *engine, Exploration *exploration, Entry *source, uint32_t wanted,
                 GError **error)
{
    g_autoptr(GArray) all_kept = g_array_new(false, false, sizeof(KeptSnapshot));
    g_array_set_clear_func(all_kept, kept_snapshot_clear);
    if (exploration->origin != source &&
        !add_kept(engine, all_kept, &exploration->origin, true, error))
        return false;
    for (size_t i = 0; i < exploration->outcomes->len; i++) {
        Outcome *outcome = exploration->outcomes->pdata[i];
        if (outcome->end && !add_kept(engine, all_kept, &outcome->end, i >= wanted, error))
            return false;
    }
    return commit_kept(engine, all_kept, error);
}

static bool keep_and_promote(Engine *engine, Exploration *exploration, Entry *source,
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

    g_autofree BranchSpec *specs = g_new(BranchSpec, options->count);
    for (size_t i = 0; i < options->count; i++)
        specs[i] = (BranchSpec){exploration->origin, options->attempts[i]};
    const BranchPlan plan = {
        .rules = &options->rules,
        .stem = source->name,
        .specs = specs,
        .count = options->count,
        .keep = MAX(options->keep, options->promote),
        .ends_at_first_pass = options->first,
    };
    exploration->outcomes = branches_run(engine, &plan, task, error);
    return exploration->outcomes &&
                   keep_and_promote(engine, exploration, source, options, task, error)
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
