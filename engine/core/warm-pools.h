/* Warm pools: guests that were started before anybody asked for them. This keeps the pools' sizes,
 * which are stored, and their members, which last no longer than the engine. Filling them is an
 * operation. Any thread may call, and calls block unless they say otherwise. */
#pragma once

#include "engine/core/entry-pin.h"
#include "engine/vm/vm.h"

/* A member of a pool. */
typedef struct {
    char *vm_id;   /* of the VM that it is to be, which its guest has as its machine-id */
    Entry *origin; /* the snapshot that it started from */
    ParkedGuest *guest;
    Launch *launch;            /* with only what its guest remembers, and its profile */
    size_t patch_pages;        /* by which it differed from its memory image */
    bool has_started_services; /* which have thus seen no secret's placeholder */
} WarmVm;

/* Discards its guest, unless that has been taken out. */
void warm_vm_free(WarmVm *vm);

/* A pool's `source` is "image/NAME", so that it follows the name, or "snapshot/ID". */
typedef struct {
    char *source;
    uint32_t size;
    size_t ready;
    char *failure; /* why it is not being filled, or NULL */
} WarmPoolStatus;

typedef struct WarmPools WarmPools;

WarmPools *warm_pools_open(Store *store, EntryPins *pins, GError **error);
void warm_pools_free(WarmPools *pools);

/* Durable on return. Size 0 removes the pool. Members beyond the size are discarded. */
bool warm_pools_set(WarmPools *pools, const char *source, uint32_t size, GError **error);

/* An array of WarmPoolStatus, in the order of their sources. These three do not block. */
GArray *warm_pools_list(WarmPools *pools);
size_t warm_pools_count(WarmPools *pools); /* of all members */
void warm_pools_set_failure(WarmPools *pools, const char *source, const char *failure);

/* Takes `vm`, and discards it unless the pool lacks one. */
void warm_pools_add(WarmPools *pools, const char *source, WarmVm *vm);

/* A usable member that started from the snapshot `origin_id`, or NULL. With `needs_secrets`, only
 * one whose services are yet to start. */
WarmVm *warm_pools_take(WarmPools *pools, const char *origin_id, bool needs_secrets,
                        Driver *driver);

/* Discards the members that are not usable, or that started from any other snapshot. */
void warm_pools_discard_stale(WarmPools *pools, const char *source, const char *origin_id,
                              Driver *driver);

/* Discards a member of the fullest pool. False if there is none. */
bool warm_pools_discard_one(WarmPools *pools);
