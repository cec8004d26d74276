#include "snapshot/profile.h"

#include <inttypes.h>

#include "snapshot/name.h"

#define MIB (UINT64_C(1) << 20)
#define MIN_MEMORY_BYTES (128 * MIB)
#define MAX_SIZE_BYTES (MIB * MIB)

enum {
    MAX_CPUS = 64
};

char *size_describe(uint64_t bytes)
{
    const char *unit = "BKMGT";
    for (; bytes > 0 && bytes % 1024 == 0 && unit[1]; unit++)
        bytes /= 1024;
    return *unit == 'B' ? g_strdup_printf("%" PRIu64 " bytes", bytes)
                        : g_strdup_printf("%" PRIu64 "%c", bytes, *unit);
}

static bool size_check(const char *what, uint64_t bytes, uint64_t least, GError **error)
{
    if (bytes >= least && bytes <= MAX_SIZE_BYTES && bytes % MIB == 0)
        return true;
    g_autofree char *given = size_describe(bytes);
    g_autofree char *low = size_describe(least);
    g_autofree char *high = size_describe(MAX_SIZE_BYTES);
    return fail(error, TINE_ERROR_INVALID,
                "a VM cannot have %s of %s: give whole MiB from %s to %s", given, what, low, high);
}

bool profile_check_sizes(uint64_t memory_bytes, uint32_t cpus, uint64_t disk_bytes, GError **error)
{
    if (cpus < 1 || cpus > MAX_CPUS)
        return fail(error, TINE_ERROR_INVALID, "a VM cannot have %" PRIu32 " CPUs: give 1 to %d",
                    cpus, MAX_CPUS);
    return size_check("memory", memory_bytes, MIN_MEMORY_BYTES, error) &&
           size_check("disk", disk_bytes, MIB, error);
}

bool profile_check(const Record__Profile *profile, GError **error)
{
    if (profile->version != PROFILE_VERSION)
        return fail(error, TINE_ERROR_UNSUPPORTED,
                    "its machine profile has version %" PRIu32 ", which needs a newer Tine",
                    profile->version);
    if (!name_check(profile->machine_type, NULL) || !name_check(profile->cpu_model, NULL) ||
        (profile->accelerator != RECORD__ACCELERATOR__ACCELERATOR_KVM &&
         profile->accelerator != RECORD__ACCELERATOR__ACCELERATOR_TCG))
        return fail(error, TINE_ERROR_DAMAGED, "its machine profile is malformed");
    return profile_check_sizes(profile->memory_bytes, profile->cpus, profile->disk_bytes, error);
}
