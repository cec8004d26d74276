/* Warm pools, as users manage them and as the engine fills them. The rules at the top of engine.h
 * apply. */
#pragma once

#include "cow-store/base/task.h"

typedef struct Engine Engine;

typedef struct {
    char *source; /* as "image/NAME" or "snapshot/NAME" */
    uint32_t size;
    size_t ready;
    char *failure; /* why it is not being filled, or NULL */
} PoolInfo;

void pool_info_free(PoolInfo *info);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PoolInfo, pool_info_free)

/* Makes or resizes the pool of an image or a snapshot. It is filled in the background. */
PoolInfo *engine_set_pool(Engine *engine, const char *reference, uint32_t size, GError **error);

/* Returns once its members are gone. */
bool engine_remove_pool(Engine *engine, const char *reference, GError **error);

/* Of PoolInfo. Does not block. */
GPtrArray *engine_list_pools(Engine *engine);

/* One round of upkeep: removes the pools whose sources are gone, discards the members that are
 * stale or take needed memory, and adds a member to each pool that lacks one. One that could not be
 * filled is tried again only with `retry`. Returns whether it has added any. */
bool engine_tend_pools(Engine *engine, bool retry, Task *task);
