#include "cow-store/base/fault.h"
#include "engine/engine-private.h"
#include "engine/vm/quarantine.h"
#include "engine/operations/storage/upkeep.h"

static bool has_tree(const GArray *trees, const Tree *tree)
{
    for (size_t i = 0; i < trees->len; i++)
        if (tree_equal(&g_array_index(trees, Tree, i), tree))
            return true;
    return false;
}

/* The store is sound and the image is made again, but these guests may have read the wrong bytes.
 */
static void add_mappers(Engine *engine, Findings *findings, GHashTable *mapped,
                        const GArray *damaged_images)
{
    g_autoptr(GPtrArray) vms = catalog_list(engine->catalog, KIND_VM);
    for (size_t i = 0; i < vms->len; i++) {
        Entry *vm = vms->pdata[i];
        const Tree *image = g_hash_table_lookup(mapped, vm->id);
        if (!image || !has_tree(damaged_images, image))
            continue;
        Casualty *casualty = g_new(Casualty, 1);
        *casualty =
            (Casualty){entry_ref(vm), g_strdup("it runs on a memory image that was changed")};
        g_ptr_array_add(findings->casualties, casualty);
    }
}

/* An image has given pages back, so fewer entries may be affected than it seemed. */
static bool look_again(Engine *engine, const char *disks, GHashTable *mapped, Health *health,
                       Task *task, GError **error)
{
    Findings *findings = inventory_check(engine->catalog, disks, mapped, task, error);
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
    g_autoptr(Turn) turn = janitor_take_turn(engine->janitor, task, error);
    if (!turn)
        return false;
    Platform *platform = engine->platform;
    g_autofree char *disks = platform_path(platform, HOME_DISKS, NULL);
    g_autoptr(GHashTable) mapped = engine_list_mapped_images(engine);
    g_autoptr(GArray) changed = g_array_new(false, false, sizeof(Tree));
    ImageCheck images = {.changed = changed};
    health->findings = inventory_check(engine->catalog, disks, mapped, task, error);
    /* Under a path that the home has left, every disk is missing. */
    if (!health->findings || !home_folder_check(platform->home_folder, error) ||
        !fault_check("fsck.images", error) ||
        !memory_cache_check(platform->memory_cache, &images, task, error) ||
        (images.mended_bytes > 0 && !look_again(engine, disks, mapped, health, task, error)))
        return false;
    health->checked_images = images.checked_count;
    health->damaged_images = changed->len;
    health->restored_bytes = images.mended_bytes;
    add_mappers(engine, health->findings, mapped, changed);

    /* The findings are worth having even where there is no room to note them. */
    g_autoptr(GError) cause = NULL;
    if (!quarantine_replace(platform, health->findings->harmed_trees, &cause))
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
    g_auto(GStrv) ids = catalog_list_damaged(engine->catalog);
    return g_strv_contains((const char *const *)ids, id);
}

bool engine_remove_damaged_record(Engine *engine, const char *id, GError **error)
{
    if (!catalog_remove_damaged(engine->catalog, id, error))
        return fail_context(error, "cannot remove the damaged record %s", id);
    janitor_note_garbage(engine->janitor);
    return true;
}
