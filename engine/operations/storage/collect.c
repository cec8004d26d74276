/* Each step lets the next free more: a snapshot keeps its memory image, and that keeps pages. */
#include "engine/operations/storage/collect.h"

#include <sys/statvfs.h>

#include "cow-store/base/fault.h"
#include "engine/operations/storage/prune.h"

enum {
    /* Space that is free only inside the store is of no use to overlays and memory images. */
    SCARCE_BYTES = 256 << 20
};

static bool space_is_scarce(const Platform *platform)
{
    g_autofree char *store = platform_path(platform, HOME_STORE, NULL);
    struct statvfs status;
    return statvfs(store, &status) == 0 && status.f_bavail * status.f_frsize < SCARCE_BYTES;
}

/* A suspended VM seldom has an exact image, and resumes quickly only through one that is near. */
static uint64_t drop_orphans(Engine *engine, bool spare_recent)
{
    g_autoptr(GHashTable) roots = page_id_set_new(g_free);
    bool has_sleepers = false;
    g_autoptr(GPtrArray) entries = catalog_list(engine->catalog, KIND_VM | KIND_SNAPSHOT);
    for (size_t i = 0; i < entries->len; i++) {
        Entry *entry = entries->pdata[i];
        bool is_vm = entry_kind(entry) == KIND_VM;
        const Record__Content *content = is_vm ? entry->vm->content : entry->snapshot->content;
        if (!content || !content->memory)
            continue;
        g_hash_table_add(roots, g_memdup2(content->memory->root.data, sizeof(PageId)));
        has_sleepers |= is_vm;
    }
    int64_t before_us =
        spare_recent && has_sleepers ? g_get_real_time() - G_TIME_SPAN_DAY : INT64_MAX;
    return memory_cache_drop_orphans(engine->platform->memory_cache, roots, before_us);
}

bool collect_garbage(Engine *engine, Sweep sweep, Collection *collection, Task *task,
                     GError **error)
{
    Platform *platform = engine->platform;
    bool is_scarce = space_is_scarce(platform);
    collection->freed_cache_bytes = sweep == SWEEP_CACHE
                                        ? memory_cache_drop_unused(platform->memory_cache)
                                        : drop_orphans(engine, sweep == SWEEP_GENTLE && !is_scarce);

    g_autofree char *disks = platform_path(platform, HOME_DISKS, NULL);
    Collected collected;
    if (!fault_check("gc.pages", error) ||
        !inventory_collect(engine->catalog, disks, task, &collected, error))
        return false;
    collection->freed_store_bytes = collected.freed_bytes;

    uint64_t returned_bytes;
    return !is_scarce || store_compact(platform->store, task, &returned_bytes, error);
}

/* Where snapshots cannot be removed, for want of space, the rest may yet make that space. */
static bool collect(Engine *engine, bool whole_cache, Collection *collection, Task *task,
                    GError **error)
{
    g_autoptr(Turn) turn = janitor_take_turn(engine->janitor, task, error);
    if (!turn)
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
    g_autoptr(Turn) turn = janitor_take_turn(engine->janitor, task, error);
    return (turn && store_compact(engine->platform->store, task, returned_bytes, error)) ||
           fail_context(error, "cannot compact the store");
}
