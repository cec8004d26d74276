/* Keeps VMs from starting when the host lacks the memory. The kernel counts a VM's memory only once
 * it runs, so until then its cost is reserved here, and concurrent requests cannot each be promised
 * the same memory. Any thread may call. A call blocks only for as long as one measurement. */
#pragma once

#include "engine/host/settings.h"

/* How much more memory this process and its children can take before the kernel kills one. */
typedef struct {
    uint64_t bytes; /* UINT64_MAX where the kernel does not say */
    bool by_cgroup; /* a cgroup's limit is nearer than the host's */
} FreeMemory;

/* The page cache counts as free, and swap does not. `root` is where proc/ and sys/ are. This reads
 * a few small files of the kernel's, and never a disk. */
FreeMemory free_memory_measure(const char *root);

typedef struct Headroom Headroom;

/* Both must outlive it. `root` is as for free_memory_measure(). */
Headroom *headroom_new(const Settings *settings, const char *root);
void headroom_free(Headroom *host);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Headroom, headroom_free)

/* What a process takes by the time that its guest is ready, which is far less than the guest's
 * size. A restored guest also has its own copy of what differs from its memory image. */
uint64_t headroom_cost_of_restore(void);
uint64_t headroom_cost_of_boot(uint64_t guest_memory_bytes);

/* Memory for `count` VMs that are about to start. */
typedef struct MemoryHold MemoryHold;

/* Fails with TINE_ERROR_EXHAUSTED, and says how many would fit. */
MemoryHold *headroom_hold(Headroom *host, size_t count, uint64_t each_bytes, GError **error);

/* The same, for when each turns out to need more. A failure changes nothing. */
bool memory_hold_grow(MemoryHold *reservation, uint64_t each_bytes, GError **error);

/* One of its VMs now runs. `reservation` may be NULL. */
void memory_hold_release_one(MemoryHold *reservation);

void memory_hold_free(MemoryHold *reservation);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(MemoryHold, memory_hold_free)

/* Whether this host, with its swap, is as large as one VM of that size. */
bool headroom_check_size(uint64_t memory_bytes, GError **error);
