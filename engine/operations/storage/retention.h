/* Which automatic snapshots nothing needs. docs/upkeep.md gives the rules. No I/O. */
#pragma once

#include "snapshot/entry.h"

typedef enum {
    SURPLUS_ANY,
    /* Only the checkpoints and periodic snapshots that a VM's schedule no longer keeps. */
    SURPLUS_EXPIRED,
} Surplus;

/* `entries` is the whole catalog, oldest first. The result is newest first. */
GPtrArray *retention_find_surplus(GPtrArray *entries, Surplus wanted, int64_t now_unix_us);

/* Otherwise none of its history expires. */
bool retention_has_limits(const Record__Vm *vm);
