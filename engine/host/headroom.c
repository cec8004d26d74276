#include "engine/host/headroom.h"

#include <inttypes.h>
#include <sys/sysinfo.h>

#include "cow-store/base/quantity.h"
#include "cow-store/base/scope.h"
#include "engine/host/free-memory.h"
#include "snapshot/profile.h"

enum {
    /* Rounded up from emulated guests, whose translated code is much of it. */
    RESTORE_BYTES = 64 << 20,
    BOOTING_QEMU_BYTES = 192 << 20,
    BOOTING_GUEST_BYTES = 256 << 20,
    /* A kernel begins by writing 64 bytes about each page of 4096 that it has. */
    GUEST_BYTES_PER_WRITTEN_BYTE = 64,
};

struct Headroom {
    const Settings *settings;
    const char *root;
    pthread_mutex_t lock; /* also guards its holds */
    uint64_t held_bytes;
};

struct MemoryHold {
    Headroom *headroom;
    size_t count;
    uint64_t each_bytes;
};

Headroom *headroom_new(const Settings *settings, const char *root)
{
    Headroom *headroom = g_new(Headroom, 1);
    *headroom = (Headroom){settings, root, PTHREAD_MUTEX_INITIALIZER, 0};
    return headroom;
}

void headroom_free(Headroom *headroom)
{
    g_free(headroom);
}

uint64_t headroom_cost_of_restore(void)
{
    return RESTORE_BYTES;
}

uint64_t headroom_cost_of_boot(uint64_t guest_memory_bytes)
{
    uint64_t written = BOOTING_GUEST_BYTES + guest_memory_bytes / GUEST_BYTES_PER_WRITTEN_BYTE;
    return BOOTING_QEMU_BYTES + MIN(written, guest_memory_bytes);
}

/* With the lock. */
static bool check_room(const MemoryHold *hold, uint64_t each_bytes, GError **error)
{
    const Headroom *headroom = hold->headroom;
    if (!headroom->settings->memory_check)
        return true;
    FreeMemory memory = free_memory_measure(headroom->root);
    uint64_t others_bytes = headroom->held_bytes - hold->count * hold->each_bytes;
    uint64_t spare_bytes = memory.bytes - MIN(memory.bytes, others_bytes);
    spare_bytes -= MIN(spare_bytes, headroom->settings->memory_reserve_bytes);
    if (hold->count * each_bytes <= spare_bytes)
        return true;

    g_autofree char *vms = g_strdup_printf("%zu VMs need", hold->count);
    g_autofree char *needed = size_format(hold->count * each_bytes);
    g_autofree char *spare = size_format(spare_bytes);
    g_autofree char *fitting = g_strdup_printf(", enough for %" PRIu64, spare_bytes / each_bytes);
    return fail(error, TINE_ERROR_EXHAUSTED,
                "%s about %s of memory to start, and %s can spare %s%s%s; suspend or remove some, "
                "or change memory-reserve or memory-check in " SETTINGS_FILE,
                hold->count == 1 ? "a VM needs" : vms, needed,
                memory.by_cgroup ? "the engine's cgroup" : "this host", spare,
                others_bytes ? " beside the VMs that are starting" : "",
                spare_bytes >= each_bytes ? fitting : "");
}

bool memory_hold_grow(MemoryHold *hold, uint64_t each_bytes, GError **error)
{
    LOCK_SCOPE(&hold->headroom->lock);
    if (each_bytes > 0 && !check_room(hold, hold->each_bytes + each_bytes, error))
        return false;
    hold->each_bytes += each_bytes;
    hold->headroom->held_bytes += hold->count * each_bytes;
    return true;
}

MemoryHold *headroom_hold(Headroom *headroom, size_t count, uint64_t each_bytes, GError **error)
{
    g_autoptr(MemoryHold) hold = g_new(MemoryHold, 1);
    *hold = (MemoryHold){headroom, count, 0};
    return memory_hold_grow(hold, each_bytes, error) ? g_steal_pointer(&hold) : NULL;
}

static void release(MemoryHold *hold, size_t count)
{
    LOCK_SCOPE(&hold->headroom->lock);
    count = MIN(count, hold->count);
    hold->count -= count;
    hold->headroom->held_bytes -= count * hold->each_bytes;
}

void memory_hold_release_one(MemoryHold *hold)
{
    if (hold)
        release(hold, 1);
}

void memory_hold_free(MemoryHold *hold)
{
    release(hold, SIZE_MAX);
    g_free(hold);
}

bool headroom_check_size(uint64_t memory_bytes, GError **error)
{
    struct sysinfo host;
    sysinfo(&host);
    uint64_t host_bytes = ((uint64_t)host.totalram + host.totalswap) * host.mem_unit;
    if (memory_bytes <= host_bytes)
        return true;
    g_autofree char *wanted = size_describe(memory_bytes);
    g_autofree char *present = size_describe(host_bytes >> 20 << 20);
    return fail(error, TINE_ERROR_INVALID, "a VM cannot have %s of memory: this host has %s",
                wanted, present);
}
