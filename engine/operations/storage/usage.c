#include <sys/stat.h>

#include "cow-store/base/file.h"
#include "engine/engine-private.h"
#include "engine/operations/storage/upkeep.h"

bool engine_footprint(Engine *engine, Footprint *footprint, GError **error)
{
    Platform *platform = engine->platform;
    footprint->cache_bytes = memory_cache_bytes(platform->memory_cache);
    return (store_bytes_in_use(platform->store, &footprint->store_bytes, error) &&
            store_bytes_on_disk(platform->store, &footprint->store_allocated_bytes, error)) ||
           fail_context(error, "cannot measure the store");
}

Accounts *engine_measure(Engine *engine, Task *task, GError **error)
{
    g_autoptr(Turn) turn = janitor_take_turn(engine->janitor, task, error);
    if (!turn)
        return NULL;
    g_autofree char *disks = platform_path(engine->platform, HOME_DISKS, NULL);
    g_autoptr(GHashTable) mapped = engine_list_mapped_images(engine);
    Accounts *accounts = inventory_measure(engine->catalog, disks, mapped, task, error);
    if (!accounts)
        fail_context(error, "cannot measure the store");
    return accounts;
}

uint64_t engine_overlay_bytes(Engine *engine, Entry *entry)
{
    if (entry_kind(entry) != KIND_VM || entry->vm->content)
        return 0;
    uint64_t bytes = 0;
    g_autofree char *directory = platform_path(engine->platform, HOME_DISKS, entry->vm->disk_id);
    g_auto(GStrv) names = directory_list(directory);
    for (char **name = names; *name; name++) {
        g_autofree char *path = g_build_filename(directory, *name, NULL);
        struct stat status;
        if (stat(path, &status) == 0)
            bytes += (uint64_t)status.st_blocks * S_BLKSIZE;
    }
    return bytes;
}
