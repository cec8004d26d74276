/* tine.v1.Pools */
#include "engine/operations/pools/pools.h"

#include "grpc-api/proto/tine/v1/pools.pb-c.h"
#include "grpc-api/server/calls/convert.h"
#include "grpc-api/server/services/services.h"

static Tine__V1__Pool *pool_to_api(const PoolInfo *info)
{
    Tine__V1__Pool *pool = message_new(&tine__v1__pool__descriptor);
    pool->source = text_to_api(info->source);
    pool->size = info->size;
    pool->ready = (uint32_t)info->ready;
    if (info->failure)
        pool->failure = text_to_api(info->failure);
    return pool;
}

static void *set_pool(Engine *engine, const void *message, Task *task, GError **error)
{
    const Tine__V1__SetPoolRequest *request = message;
    g_autoptr(PoolInfo) info = engine_set_pool(engine, request->source, request->size, error);
    return info ? pool_to_api(info) : NULL;
}

static void *list_pools(Engine *engine, const void *message, Task *task, GError **error)
{
    g_autoptr(GPtrArray) infos = engine_list_pools(engine);
    Tine__V1__ListPoolsResponse *response = message_new(&tine__v1__list_pools_response__descriptor);
    response->n_pools = infos->len;
    response->pools = g_new(Tine__V1__Pool *, infos->len);
    for (size_t i = 0; i < infos->len; i++)
        response->pools[i] = pool_to_api(infos->pdata[i]);
    return response;
}

static void *remove_pool(Engine *engine, const void *message, Task *task, GError **error)
{
    const Tine__V1__RemovePoolRequest *request = message;
    return engine_remove_pool(engine, request->source, error)
               ? message_new(&tine__v1__remove_pool_response__descriptor)
               : NULL;
}

static const Method methods[] = {
    {"Set", serve_on_worker, .answer = set_pool},
    {"List", serve_on_loop, .answer = list_pools},
    {"Remove", serve_on_worker, .answer = remove_pool},
    {0},
};

const Service pools_service = {&tine__v1__pools__descriptor, methods};
