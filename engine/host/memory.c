#include "engine/host/memory.h"

#include <inttypes.h>
#include <string.h>
#include <sys/sysinfo.h>

#include "cow-store/base/quantity.h"
#include "cow-store/base/scope.h"
#include "snapshot/profile.h"

/* Measuring */

/* Version 1 writes "no limit" as a number near 2^63. */
#define NO_LIMIT_BYTES (UINT64_C(1) << 62)

typedef struct {
    const char *mount;
    const char *limit;
    const char *usage;
    const char *cache[2]; /* keys in memory.stat */
} Hierarchy;

static const Hierarchy version_1 = {
    "sys/fs/cgroup/memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    {"total_active_file ", "total_inactive_file "},
};

static const Hierarchy version_2 = {
    "sys/fs/cgroup",
    "memory.max",
    "memory.current",
    {"active_file ", "inactive_file "},
};

/* No lines, if it cannot be read. */
static GStrv read_lines(const char *folder, const char *name)
{
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_autofree char *text = NULL;
    return g_strsplit(g_file_get_contents(path, &text, NULL, NULL) ? text : "", "\n", -1);
}

/* The number after `key` on the first line that begins with it. */
static uint64_t find_number(GStrv lines, const char *key, uint64_t otherwise)
{
    for (; *lines; lines++) {
        if (!g_str_has_prefix(*lines, key))
            continue;
        char *end;
        uint64_t number = g_ascii_strtoull(*lines + strlen(key), &end, 10);
        return end > *lines + strlen(key) ? number : otherwise;
    }
    return otherwise;
}

static uint64_t read_number(const char *folder, const char *name, const char *key,
                            uint64_t otherwise)
{
    g_auto(GStrv) lines = read_lines(folder, name);
    return find_number(lines, key, otherwise);
}

static uint64_t measure_cgroup(const Hierarchy *hierarchy, const char *folder)
{
    uint64_t limit = read_number(folder, hierarchy->limit, "", UINT64_MAX);
    if (limit >= NO_LIMIT_BYTES)
        return UINT64_MAX;
    uint64_t used = read_number(folder, hierarchy->usage, "", 0);
    g_auto(GStrv) statistics = read_lines(folder, "memory.stat");
    for (size_t i = 0; i < G_N_ELEMENTS(hierarchy->cache); i++) {
        uint64_t cached = find_number(statistics, hierarchy->cache[i], 0);
        used -= MIN(used, cached);
    }
    return limit - MIN(limit, used);
}

/* Every ancestor's limit applies. A container may have its own cgroup mounted as the top, so that
 * the folders on the way are missing. */
static uint64_t measure_ancestors(const char *root, const Hierarchy *hierarchy, char *path)
{
    uint64_t least = UINT64_MAX;
    for (;;) {
        g_autofree char *folder = g_build_filename(root, hierarchy->mount, path, NULL);
        uint64_t bytes = measure_cgroup(hierarchy, folder);
        least = MIN(least, bytes);
        char *slash = strrchr(path, '/');
        if (!slash)
            return least;
        *slash = '\0';
    }
}

/* `line` is "NUMBER:CONTROLLERS:PATH". */
static uint64_t measure_membership(const char *root, const char *line)
{
    g_auto(GStrv) fields = g_strsplit(line, ":", 3);
    if (g_strv_length(fields) < 3)
        return UINT64_MAX;
    g_auto(GStrv) controllers = g_strsplit(fields[1], ",", -1);
    if (controllers[0] && !g_strv_contains((const char *const *)controllers, "memory"))
        return UINT64_MAX;
    return measure_ancestors(root, controllers[0] ? &version_1 : &version_2, fields[2]);
}

FreeMemory free_memory_measure(const char *root)
{
    uint64_t kib = read_number(root, "proc/meminfo", "MemAvailable:", UINT64_MAX);
    FreeMemory least = {kib > UINT64_MAX / 1024 ? UINT64_MAX : kib * 1024, false};
    g_auto(GStrv) memberships = read_lines(root, "proc/self/cgroup");
    for (char **line = memberships; *line; line++) {
        uint64_t bytes = measure_membership(root, *line);
        if (bytes < least.bytes)
            least = (FreeMemory){bytes, true};
    }
    return least;
}

/* Reserving */

enum {
    /* Rounded up from emulated guests, whose translated code is much of it. */
    RESTORE_BYTES = 64 << 20,
    BOOTING_QEMU_BYTES = 192 << 20,
    BOOTING_GUEST_BYTES = 256 << 20,
    /* A kernel begins by writing 64 bytes about each page of 4096 that it has. */
    GUEST_BYTES_PER_WRITTEN_BYTE = 64,
};

struct HostMemory {
    const Settings *settings;
    const char *root;
    pthread_mutex_t lock; /* also guards its reservations */
    uint64_t reserved_bytes;
    ReclaimFunc reclaim;
    void *reclaim_data;
};

struct MemoryReservation {
    HostMemory *host;
    size_t count;
    uint64_t each_bytes;
};

HostMemory *host_memory_new(const Settings *settings, const char *root)
{
    HostMemory *host = g_new(HostMemory, 1);
    *host = (HostMemory){settings, root, PTHREAD_MUTEX_INITIALIZER, 0, NULL, NULL};
    return host;
}

void host_memory_set_reclaimer(HostMemory *host, ReclaimFunc reclaim, void *data)
{
    host->reclaim = reclaim;
    host->reclaim_data = data;
}

void host_memory_free(HostMemory *host)
{
    g_free(host);
}

uint64_t host_memory_cost_of_restore(void)
{
    return RESTORE_BYTES;
}

uint64_t host_memory_cost_of_boot(uint64_t guest_memory_bytes)
{
    uint64_t written = BOOTING_GUEST_BYTES + guest_memory_bytes / GUEST_BYTES_PER_WRITTEN_BYTE;
    return BOOTING_QEMU_BYTES + MIN(written, guest_memory_bytes);
}

/* With the lock. */
static bool check_fits(const MemoryReservation *reservation, uint64_t each_bytes, GError **error)
{
    const HostMemory *host = reservation->host;
    if (!host->settings->memory_check)
        return true;
    FreeMemory memory = free_memory_measure(host->root);
    uint64_t others_bytes = host->reserved_bytes - reservation->count * reservation->each_bytes;
    uint64_t spare_bytes = memory.bytes - MIN(memory.bytes, others_bytes);
    spare_bytes -= MIN(spare_bytes, host->settings->memory_reserve_bytes);
    if (reservation->count * each_bytes <= spare_bytes)
        return true;

    g_autofree char *vms = g_strdup_printf("%zu VMs need", reservation->count);
    g_autofree char *needed = size_format(reservation->count * each_bytes);
    g_autofree char *spare = size_format(spare_bytes);
    g_autofree char *fitting = g_strdup_printf(", enough for %" PRIu64, spare_bytes / each_bytes);
    return fail(error, TINE_ERROR_EXHAUSTED,
                "%s about %s of memory to start, and %s can spare %s%s%s; suspend or remove some, "
                "or change memory-reserve or memory-check in " SETTINGS_FILE,
                reservation->count == 1 ? "a VM needs" : vms, needed,
                memory.by_cgroup ? "the engine's cgroup" : "this host", spare,
                others_bytes ? " beside the VMs that are starting" : "",
                spare_bytes >= each_bytes ? fitting : "");
}

static bool grow_into_spare(MemoryReservation *reservation, uint64_t each_bytes, GError **error)
{
    LOCK_SCOPE(&reservation->host->lock);
    if (each_bytes > 0 && !check_fits(reservation, reservation->each_bytes + each_bytes, error))
        return false;
    reservation->each_bytes += each_bytes;
    reservation->host->reserved_bytes += reservation->count * each_bytes;
    return true;
}

bool memory_reservation_grow(MemoryReservation *reservation, uint64_t each_bytes, GError **error)
{
    const HostMemory *host = reservation->host;
    while (!grow_into_spare(reservation, each_bytes, NULL))
        if (!host->reclaim || !host->reclaim(host->reclaim_data))
            return grow_into_spare(reservation, each_bytes, error);
    return true;
}

MemoryReservation *host_memory_reserve_spare(HostMemory *host, size_t count, uint64_t each_bytes,
                                             GError **error)
{
    g_autoptr(MemoryReservation) reservation = g_new(MemoryReservation, 1);
    *reservation = (MemoryReservation){host, count, 0};
    return grow_into_spare(reservation, each_bytes, error) ? g_steal_pointer(&reservation) : NULL;
}

MemoryReservation *host_memory_reserve(HostMemory *host, size_t count, uint64_t each_bytes,
                                       GError **error)
{
    g_autoptr(MemoryReservation) reservation = g_new(MemoryReservation, 1);
    *reservation = (MemoryReservation){host, count, 0};
    return memory_reservation_grow(reservation, each_bytes, error) ? g_steal_pointer(&reservation)
                                                                   : NULL;
}

static void release(MemoryReservation *reservation, size_t count)
{
    LOCK_SCOPE(&reservation->host->lock);
    count = MIN(count, reservation->count);
    reservation->count -= count;
    reservation->host->reserved_bytes -= count * reservation->each_bytes;
}

void memory_reservation_release_one(MemoryReservation *reservation)
{
    if (reservation)
        release(reservation, 1);
}

void memory_reservation_free(MemoryReservation *reservation)
{
    release(reservation, SIZE_MAX);
    g_free(reservation);
}

bool host_memory_check_size(uint64_t memory_bytes, GError **error)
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
