/* pool: VMs that are started before anybody asks for them. */
#include "grpc-api/clients/cli/arguments/options.h"
#include "grpc-api/clients/cli/output/result.h"
#include "grpc-api/clients/cli/verbs/verbs.h"
#include "grpc-api/clients/common/output/json.h"
#include "grpc-api/clients/common/output/table.h"
#include "grpc-api/clients/common/rpc/rpc.h"
#include "grpc-api/proto/tine/v1/pools.pb-c.h"

#define POOLS (&tine__v1__pools__descriptor)

static bool set_run(Invocation *invocation, GError **error)
{
    Tine__V1__SetPoolRequest request = TINE__V1__SET_POOL_REQUEST__INIT;
    request.source = invocation->arguments[0];
    request.size = (uint32_t)invocation_number(invocation, "size") ?: 1;
    auto_message Tine__V1__Pool *pool = rpc_call(POOLS, "Set", &request.base, error);
    if (pool && invocation_has(invocation, "json"))
        json_print(&pool->base);
    return pool != NULL;
}

static const Option option_size = {"size", 0, "N", "How many to keep ready (default: 1)",
                                   count_parse};

const Command command_pool_set = {
    .name = "pool set",
    .arguments = "REF",
    .summary = "Keep VMs of an image or a snapshot ready for create and fork",
    .example = "tine pool set base --size 4",
    .options = OPTIONS(&option_size, &option_json),
    .least_arguments = 1,
    .most_arguments = 1,
    .run = set_run,
};

static bool ls_run(Invocation *invocation, GError **error)
{
    Tine__V1__ListPoolsRequest request = TINE__V1__LIST_POOLS_REQUEST__INIT;
    auto_message Tine__V1__ListPoolsResponse *list = rpc_call(POOLS, "List", &request.base, error);
    if (!list)
        return false;
    if (invocation_has(invocation, "json")) {
        json_print_array(list->pools, list->n_pools);
        return true;
    }
    g_autoptr(Table) table = table_new();
    table_add(table, "SOURCE", "READY", "FAILURE", NULL);
    table_mark_headings(table);
    for (size_t i = 0; i < list->n_pools; i++) {
        const Tine__V1__Pool *pool = list->pools[i];
        g_autofree char *ready = g_strdup_printf("%u/%u", pool->ready, pool->size);
        table_add(table, pool->source, ready, pool->failure, NULL);
    }
    table_print(table);
    return true;
}

const Command command_pool_ls = {
    .name = "pool ls",
    .arguments = "",
    .summary = "List the pools, and how many VMs each has ready",
    .example = "tine pool ls",
    .options = OPTIONS(&option_json),
    .run = ls_run,
};

static bool rm_run(Invocation *invocation, GError **error)
{
    Tine__V1__RemovePoolRequest request = TINE__V1__REMOVE_POOL_REQUEST__INIT;
    return rpc_call_for_each(POOLS, "Remove", &request.base, &request.source, invocation->arguments,
                             error);
}

const Command command_pool_rm = {
    .name = "pool rm",
    .arguments = "REF...",
    .summary = "Remove pools, with the VMs that wait in them",
    .example = "tine pool rm base",
    .options = OPTIONS(NULL),
    .least_arguments = 1,
    .most_arguments = SIZE_MAX,
    .run = rm_run,
};
