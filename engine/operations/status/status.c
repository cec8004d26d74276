#include "engine/operations/status/status.h"

#include "engine/engine-private.h"
#include "engine/vm/pool.h"

const Settings *engine_settings(Engine *engine)
{
    return &engine->platform->settings;
}

const Meters *engine_meters(Engine *engine)
{
    return &engine->platform->meters;
}

size_t engine_pool_size(Engine *engine)
{
    return run_pool_count(engine->platform->pool);
}

uint64_t engine_cache_bytes(Engine *engine)
{
    return memory_cache_bytes(engine->platform->memory_cache);
}
