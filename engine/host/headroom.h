/* Keeps VMs from starting in memory that the host does not have. The kernel counts a VM only once
 * it runs, so until then its cost is held here, and requests that arrive together cannot each be
 * promised the same memory. Any thread may call; none waits for more than a measurement. */
#pragma once

#include "engine/host/settings.h"

typedef struct Headroom Headroom;

/* Both must outlive it. `root` is as for free_memory_measure(). */
Headroom *headroom_new(const Settings *settings, const char *root);
void headroom_free(Headroom *headroom);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Headroom, headroom_free)

/* What a process takes by the time that its guest is ready, which is far less than the guest's
 * size. A restored guest also has its own copy of what differs from its memory image. */
uint64_t headroom_cost_of_restore(void);
uint64_t headroom_cost_of_boot(uint64_t guest_memory_bytes);

/* Memory for `count` VMs that are about to start. */
typedef struct MemoryHold MemoryHold;

/* Fails with TINE_ERROR_EXHAUSTED, and says how many would fit. */
MemoryHold *headroom_hold(Headroom *headroom, size_t count, uint64_t each_bytes, GError **error);

/* The same, for when each turns out to need more. On failure the hold is as it was. */
bool memory_hold_grow(MemoryHold *hold, uint64_t each_bytes, GError **error);

/* One of its VMs now runs. `hold` may be NULL. */
void memory_hold_release_one(MemoryHold *hold);

void memory_hold_free(MemoryHold *hold);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(MemoryHold, memory_hold_free)

/* Whether this host, with its swap, is as large as one VM of that size. */
bool headroom_check_size(uint64_t memory_bytes, GError **error);
