#include "engine/operations/storage/prune.h"

#include "cow-store/base/fault.h"

#define PRUNING_TURN "upkeep/prune"

GStrv prune_snapshots(Engine *engine, Surplus wanted, GHashTable *among, GError **error)
{
    /* A record that cannot be read may be a VM's, whose snapshots are then all that is left. */
    if (catalog_damaged_count(engine->catalog) > 0)
        wanted = SURPLUS_EXPIRED;

    g_autoptr(Turn) turn = turn_take(engine->turns, PRUNING_TURN, NULL, NULL);
    g_autoptr(Review) review = review_begin(engine->holds);
    g_autoptr(GPtrArray) entries = catalog_list(engine->catalog, KIND_ANY);
    g_autoptr(GPtrArray) surplus = retention_find_surplus(entries, wanted, g_get_real_time());
    g_autoptr(GPtrArray) ids = g_ptr_array_new();
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    for (size_t i = surplus->len; i-- > 0;) {
        Entry *snapshot = surplus->pdata[i];
        if ((!among || g_hash_table_contains(among, snapshot->id)) &&
            review_condemn(review, snapshot->id)) {
            g_ptr_array_add(ids, snapshot->id);
            g_strv_builder_add(names, snapshot->name);
        }
    }
    if (ids->len == 0)
        return g_strv_builder_end(names);
    if (!fault_check("prune.commit", error) ||
        !catalog_remove_all(engine->catalog, (const char *const *)ids->pdata, ids->len, error))
        return NULL;
    fault_point("prune.committed");
    janitor_note_garbage(engine->janitor);
    return g_strv_builder_end(names);
}

void prune_history(Engine *engine, const Record__Vm *vm)
{
    if (!retention_has_limits(vm))
        return;
    g_autoptr(GError) error = NULL;
    g_strfreev(prune_snapshots(engine, SURPLUS_EXPIRED, NULL, &error));
    if (error)
        g_warning("cannot remove expired snapshots: %s", error->message);
}
