#include "snapshot/profile.h"

#include <inttypes.h>

#include "snapshot/name.h"

#define MIB (UINT64_C(1) << 20)
#define MIN_MEMORY_BYTES (128 * MIB)
#define MAX_SIZE_BYTES (MIB * MIB)

enum {
    MAX_CPUS = 64
};

static const ProfileTraits traits[PROFILE_VERSION + 1] = {
    [1] = {0},
    [2] = {.records_cpu = true, .has_balloon = true},
};

const ProfileTraits *profile_traits(const Record__Profile *profile)
{
    bool is_known = profile->version >= 1 && profile->version <= PROFILE_VERSION;
    return is_known ? &traits[profile->version] : NULL;
}

bool profile_check_savable(const Record__Profile *profile, GError **error)
{
    return !profile->nested || profile->accelerator != RECORD__ACCELERATOR__ACCELERATOR_TCG ||
           fail(error, TINE_ERROR_WRONG_STATE,
                "QEMU cannot restore the memory of a nested VM under TCG; stop it, and then its "
                "disk can be saved");
}

GBytes *profile_pack_hardware(const Record__Profile *profile)
{
    Record__Profile hardware = *profile;
    hardware.boot = NULL;
    uint8_t *packed = g_malloc(record__profile__get_packed_size(&hardware));
    return g_bytes_new_take(packed, record__profile__pack(&hardware, packed));
}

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

static bool matches(const char *pattern, const char *text)
{
    return g_regex_match_simple(pattern, text, G_REGEX_RAW | G_REGEX_DOLLAR_ENDONLY, 0);
}

/* A comma would begin another of QEMU's properties. */
static bool has_valid_cpu(const Record__Profile *profile)
{
    const Record__Cpu *cpu = profile->cpu;
    if (!profile_traits(profile)->records_cpu)
        return !cpu && !profile->nested;
    return cpu && matches("^[A-Za-z ]{12}$", cpu->vendor) &&
           matches("^[\\x20-\\x2b\\x2d-\\x7e]{0,48}$", cpu->brand) &&
           matches("^[a-z0-9][a-z0-9._ -]{0,16383}$", cpu->features);
}

bool profile_check(const Record__Profile *profile, GError **error)
{
    if (!profile_traits(profile))
        return fail(error, TINE_ERROR_UNSUPPORTED,
                    "its machine profile has version %" PRIu32 ", which needs a newer Tine",
                    profile->version);
    if (!name_check(profile->machine_type, NULL) || !name_check(profile->cpu_model, NULL) ||
        !has_valid_cpu(profile) ||
        (profile->accelerator != RECORD__ACCELERATOR__ACCELERATOR_KVM &&
         profile->accelerator != RECORD__ACCELERATOR__ACCELERATOR_TCG))
        return fail(error, TINE_ERROR_DAMAGED, "its machine profile is malformed");
    return profile_check_sizes(profile->memory_bytes, profile->cpus, profile->disk_bytes, error);
}
