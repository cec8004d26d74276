/* `fsck` and `du`, which both go through all that the home stores. */
#include <sys/stat.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "engine/operations/storage/collect.h"
#include "engine/vm/quarantine.h"

/* A VM's id -> the Tree of the memory image that it maps. */
static GHashTable *list_mapped_images(Engine *engine)
{
    GHashTable *images = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_autoptr(GPtrArray) vms = engine_list_vms(engine);
    for (size_t i = 0; i < vms->len; i++) {
        Vm *vm = vms->pdata[i];
        Tree image = vm_mapped_image(vm);
        if (image.size_bytes > 0)
            g_hash_table_insert(images, g_strdup(vm->id), g_memdup2(&image, sizeof image));
    }
    return images;
}

/* Checking */

static bool has_tree(const GArray *trees, const Tree *tree)
{
    for (size_t i = 0; i < trees->len; i++)
        if (tree_equal(&g_array_index(trees, Tree, i), tree))
            return true;
    return false;
}

/* The store is sound and the image is made again, but these guests may have read the wrong bytes.
 */
static void add_vms_on_damaged_images(Engine *engine, Findings *findings, GHashTable *mapped,
                                      const GArray *damaged_images)
{
    g_autoptr(GPtrArray) vms = catalog_list(engine_catalog(engine), KIND_VM);
    for (size_t i = 0; i < vms->len; i++) {
        Entry *vm = vms->pdata[i];
        const Tree *image = g_hash_table_lookup(mapped, vm->id);
        if (!image || !has_tree(damaged_images, image))
            continue;
        DamagedEntry *damaged = g_new(DamagedEntry, 1);
        *damaged =
            (DamagedEntry){entry_ref(vm), g_strdup("it runs on a memory image that was changed")};
        g_ptr_array_add(findings->damaged_entries, damaged);
    }
}

/* An image has given pages back, so fewer entries may be affected than it seemed. */
static bool look_again(Engine *engine, const char *disks, GHashTable *mapped, Health *health,
                       Task *task, GError **error)
{
    Findings *findings = inventory_check(engine_catalog(engine), disks, mapped, task, error);
    if (!findings)
        return false;
    findings->store.damaged_frames += health->findings->store.damaged_frames;
    findings->store.mended_index_entries += health->findings->store.mended_index_entries;
    findings->restored_records += health->findings->restored_records;
    findings_free(health->findings);
    health->findings = findings;
    return true;
}

static bool check(Engine *engine, Health *health, Task *task, GError **error)
{
    g_autoptr(Lock) lock = engine_lock_store(engine, task, error);
    if (!lock)
        return false;
    const Home *home = engine_home(engine);
    g_autofree char *disks = home_path(home, HOME_DISKS, NULL);
    g_autoptr(GHashTable) mapped = list_mapped_images(engine);
    g_autoptr(GArray) changed = g_array_new(false, false, sizeof(Tree));
    ImageCheck images = {.changed = changed};
    health->findings = inventory_check(engine_catalog(engine), disks, mapped, task, error);
    /* Under a path that the home has left, every disk is missing. */
    if (!health->findings || !home_folder_check(home_folder(home), error) ||
        !fault_check("fsck.images", error) ||
        !memory_cache_check(home_memory_cache(home), &images, task, error) ||
        (images.restored_bytes > 0 && !look_again(engine, disks, mapped, health, task, error)))
        return false;
    health->checked_images = images.checked_count;
    health->damaged_images = changed->len;
    health->restored_bytes = images.restored_bytes;
    add_vms_on_damaged_images(engine, health->findings, mapped, changed);
    /* The members of warm pools are in no inventory, and are easily made again. */
    bool found_damage = changed->len > 0 || health->findings->damaged_trees->len > 0;
    while (found_damage && warm_pools_discard_one(engine_warm_pools(engine)))
        continue;

    /* The findings are worth having even where there is no room to note them. */
    g_autoptr(GError) cause = NULL;
    if (!quarantine_replace(home, health->findings->damaged_trees, &cause))
        g_warning("cannot note what is damaged: %s", cause->message);
    return true;
}

Health *engine_check(Engine *engine, Task *task, GError **error)
{
    g_autoptr(Health) health = g_new0(Health, 1);
    if (check(engine, health, task, error))
        return g_steal_pointer(&health);
    fail_context(error, "cannot check the store");
    return NULL;
}

void health_free(Health *health)
{
    g_clear_pointer(&health->findings, findings_free);
    g_free(health);
}

bool engine_record_is_damaged(Engine *engine, const char *id)
{
    g_auto(GStrv) ids = catalog_list_damaged(engine_catalog(engine));
    return g_strv_contains((const char *const *)ids, id);
}

bool engine_remove_damaged_record(Engine *engine, const char *id, GError **error)
{
    if (!catalog_remove_damaged(engine_catalog(engine), id, error))
        return fail_context(error, "cannot remove the damaged record %s", id);
    engine_note_entry_removed(engine);
    return true;
}

/* Measuring */

bool engine_footprint(Engine *engine, Footprint *footprint, GError **error)
{
    const Home *home = engine_home(engine);
    footprint->cache_bytes = memory_cache_bytes(home_memory_cache(home));
    return (store_bytes_in_use(home_store(home), &footprint->store_bytes, error) &&
            store_bytes_on_disk(home_store(home), &footprint->store_allocated_bytes, error)) ||
           fail_context(error, "cannot measure the store");
}

UsageReport *engine_measure(Engine *engine, Task *task, GError **error)
{
    g_autoptr(Lock) lock = engine_lock_store(engine, task, error);
    if (!lock)
        return NULL;
    g_autofree char *disks = home_path(engine_home(engine), HOME_DISKS, NULL);
    g_autoptr(GHashTable) mapped = list_mapped_images(engine);
    UsageReport *usage = inventory_measure(engine_catalog(engine), disks, mapped, task, error);
    if (!usage)
        fail_context(error, "cannot measure the store");
    return usage;
}

uint64_t engine_overlay_bytes(Engine *engine, Entry *entry)
{
    if (entry_kind(entry) != KIND_VM || entry->vm->content)
        return 0;
    uint64_t bytes = 0;
    g_autofree char *directory = home_path(engine_home(engine), HOME_DISKS, entry->vm->disk_id);
    g_auto(GStrv) names = directory_list(directory);
    for (char **name = names; *name; name++) {
        g_autofree char *path = g_build_filename(directory, *name, NULL);
        struct stat status;
        if (stat(path, &status) == 0)
            bytes += (uint64_t)status.st_blocks * S_BLKSIZE;
    }
    return bytes;
}
