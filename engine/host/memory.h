/* Keeps VMs from starting when the host lacks the memory. The kernel counts a VM's memory only once
 * it runs, so until then its cost is reserved here, and concurrent requests cannot each be promised
 * the same memory. Any thread may call. A call blocks only to measure or to reclaim memory. */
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

typedef struct HostMemory HostMemory;

/* Both must outlive it. `root` is as for free_memory_measure(). */
HostMemory *host_memory_new(const Settings *settings, const char *root);
void host_memory_free(HostMemory *host);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HostMemory, host_memory_free)

/* What a process takes by the time that its guest is ready, which is far less than the guest's
 * size. A restored guest also has its own copy of what differs from its memory image. */
uint64_t host_memory_cost_of_restore(void);
uint64_t host_memory_cost_of_boot(uint64_t guest_memory_bytes);

/* Memory for `count` VMs that are about to start. */
typedef struct MemoryReservation MemoryReservation;

/* Frees some memory that is only held in readiness, or returns false. It may block. */
typedef bool (*ReclaimFunc)(void *data);

/* Set it once, before any reservation. */
void host_memory_set_reclaimer(HostMemory *host, ReclaimFunc reclaim, void *data);

/* Reclaims memory if it must. Fails with TINE_ERROR_EXHAUSTED, and says how many would fit. */
MemoryReservation *host_memory_reserve(HostMemory *host, size_t count, uint64_t each_bytes,
                                       GError **error);

/* The same, but it reclaims nothing. */
MemoryReservation *host_memory_reserve_spare(HostMemory *host, size_t count, uint64_t each_bytes,
                                             GError **error);

/* As host_memory_reserve(), for when each turns out to need more. A failure changes nothing. */
bool memory_reservation_grow(MemoryReservation *reservation, uint64_t each_bytes, GError **error);

/* One of its VMs now runs. `reservation` may be NULL. */
void memory_reservation_release_one(MemoryReservation *reservation);

void memory_reservation_free(MemoryReservation *reservation);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(MemoryReservation, memory_reservation_free)

/* Whether this host, with its swap, is as large as one VM of that size. */
bool host_memory_check_size(uint64_t memory_bytes, GError **error);
