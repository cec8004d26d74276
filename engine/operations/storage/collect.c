/* Each step lets the next free more: a snapshot keeps its memory image, and that keeps pages. */
#include "engine/operations/storage/collect.h"

#include <sys/statvfs.h>

#include "cow-store/base/fault.h"

enum {
    /* Space that is free only inside the store is of no use to overlays and memory images. */
    SCARCE_BYTES = 256 << 20
};

/* Snapshots */

GStrv prune_snapshots(Engine *engine, Surplus wanted, GHashTable *among, GError **error)
{
    /* A record that cannot be read may be a VM's, whose snapshots are then all that is left. */
    if (catalog_damaged_count(engine_catalog(engine)) > 0)
        wanted = SURPLUS_EXPIRED;

    g_autoptr(Lock) lock = lock_take(engine_locks(engine), (LockKey){LOCK_PRUNE, NULL}, NULL, NULL);
    g_autoptr(Pruning) pruning = pruning_begin(engine_pins(engine));
    g_autoptr(GPtrArray) entries = catalog_list(engine_catalog(engine), KIND_ANY);
    g_autoptr(GPtrArray) surplus = retention_find_surplus(entries, wanted, g_get_real_time());
    g_autoptr(GPtrArray) ids = g_ptr_array_new();
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    for (size_t i = surplus->len; i-- > 0;) {
        Entry *snapshot = surplus->pdata[i];
        if ((!among || g_hash_table_contains(among, snapshot->id)) &&
            pruning_select(pruning, snapshot->id)) {
            g_ptr_array_add(ids, snapshot->id);
            g_strv_builder_add(names, snapshot->name);
        }
    }
    if (ids->len == 0)
        return g_strv_builder_end(names);
    if (!fault_check("prune.commit", error) ||
        !catalog_remove_all(engine_catalog(engine), (const char *const *)ids->pdata, ids->len,
                            error))
        return NULL;
    fault_point("prune.committed");
    engine_note_entry_removed(engine);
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

/* Memory images and pages */

Lock *engine_lock_store(Engine *engine, Task *task, GError **error)
{
    return lock_take(engine_locks(engine), (LockKey){LOCK_STORE, NULL}, task, error);
}

static bool space_is_scarce(const Home *home)
{
    g_autofree char *store = home_path(home, HOME_STORE, NULL);
    struct statvfs status;
    return statvfs(store, &status) == 0 && status.f_bavail * status.f_frsize < SCARCE_BYTES;
}

/* A suspended VM seldom has an exact image, and resumes quickly only through one that is near. */
static uint64_t drop_orphans(Engine *engine, bool spare_recent)
{
    g_autoptr(GHashTable) roots = page_id_set_new(g_free);
    bool has_suspended_vms = false;
    g_autoptr(GPtrArray) entries = catalog_list(engine_catalog(engine), KIND_VM | KIND_SNAPSHOT);
    for (size_t i = 0; i < entries->len; i++) {
        Entry *entry = entries->pdata[i];
        bool is_vm = entry_kind(entry) == KIND_VM;
        const Record__Content *content = is_vm ? entry->vm->content : entry->snapshot->content;
        if (!content || !content->memory)
            continue;
        g_hash_table_add(roots, g_memdup2(content->memory->root.data, sizeof(PageId)));
        has_suspended_vms |= is_vm;
    }
    int64_t before_us =
        spare_recent && has_suspended_vms ? g_get_real_time() - G_TIME_SPAN_DAY : INT64_MAX;
    return memory_cache_drop_orphans(home_memory_cache(engine_home(engine)), roots, before_us);
}

bool collect_garbage(Engine *engine, Sweep sweep, Collection *collection, Task *task,
                     GError **error)
{
    const Home *home = engine_home(engine);
    bool is_scarce = space_is_scarce(home);
    collection->freed_cache_bytes = sweep == SWEEP_CACHE
                                        ? memory_cache_drop_unused(home_memory_cache(home))
                                        : drop_orphans(engine, sweep == SWEEP_GENTLE && !is_scarce);

    g_autofree char *disks = home_path(home, HOME_DISKS, NULL);
    Collected collected;
    if (!fault_check("gc.pages", error) ||
        !inventory_collect(engine_catalog(engine), disks, task, &collected, error))
        return false;
    collection->freed_store_bytes = collected.freed_bytes;

    uint64_t returned_bytes;
    return !is_scarce || store_compact(home_store(home), task, &returned_bytes, error);
}

/* Where snapshots cannot be removed, for want of space, the rest may yet make that space. */
static bool collect(Engine *engine, bool whole_cache, Collection *collection, Task *task,
                    GError **error)
{
    g_autoptr(Lock) lock = engine_lock_store(engine, task, error);
    if (!lock)
        return false;
    g_autoptr(GError) cause = NULL;
    collection->removed_snapshots = prune_snapshots(engine, SURPLUS_ANY, NULL, &cause);
    if (!collect_garbage(engine, whole_cache ? SWEEP_CACHE : SWEEP_THOROUGH, collection, task,
                         error))
        return false;
    if (cause)
        g_propagate_error(error, g_steal_pointer(&cause));
    return collection->removed_snapshots != NULL;
}

Collection *engine_collect(Engine *engine, bool whole_cache, Task *task, GError **error)
{
    g_autoptr(Collection) collection = g_new0(Collection, 1);
    if (collect(engine, whole_cache, collection, task, error))
        return g_steal_pointer(&collection);
    fail_context(error, "cannot collect");
    return NULL;
}

void collection_free(Collection *collection)
{
    g_strfreev(collection->removed_snapshots);
    g_free(collection);
}

bool engine_compact(Engine *engine, uint64_t *returned_bytes, Task *task, GError **error)
{
    g_autoptr(Lock) lock = engine_lock_store(engine, task, error);
    return (lock && store_compact(engine_store(engine), task, returned_bytes, error)) ||
           fail_context(error, "cannot compact the store");
}
