#include "engine/operations/status/status.h"

#include "engine/core/core.h"
#include "snapshot/label.h"

GPtrArray *engine_list(Engine *engine, Kind kinds, GHashTable *labels)
{
    g_autoptr(GPtrArray) all = catalog_list(engine_catalog(engine), kinds);
    GPtrArray *matching = entry_array_new();
    for (size_t i = 0; i < all->len; i++)
        if (labels_match(labels, all->pdata[i]))
            g_ptr_array_add(matching, (void *)entry_ref(all->pdata[i]));
    return matching;
}

Entry *engine_inspect(Engine *engine, const char *reference, GError **error)
{
    return catalog_resolve(engine_catalog(engine), reference, KIND_ANY, error);
}

EngineStatus engine_status(Engine *engine)
{
    EngineStatus status = {engine_accelerator(engine), engine_count_running_vms(engine), 0};
    store_bytes_in_use(engine_store(engine), &status.store_bytes, NULL);
    return status;
}

HomeState engine_home_state(Engine *engine)
{
    return home_folder_state(home_folder(engine_home(engine)));
}

char *engine_locate_home(Engine *engine)
{
    return home_folder_locate(home_folder(engine_home(engine)));
}

const Settings *engine_settings(Engine *engine)
{
    return home_settings(engine_home(engine));
}

const Meters *engine_meters(Engine *engine)
{
    return engine_platform(engine)->meters;
}

size_t engine_pool_size(Engine *engine)
{
    return qemu_pool_count(engine_platform(engine)->pool);
}

uint64_t engine_cache_bytes(Engine *engine)
{
    return memory_cache_bytes(home_memory_cache(engine_home(engine)));
}
