#include "engine/host/free-memory.h"

#include <glib.h>
#include <string.h>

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
static uint64_t measure_lineage(const char *root, const Hierarchy *hierarchy, char *path)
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
    return measure_lineage(root, controllers[0] ? &version_1 : &version_2, fields[2]);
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
