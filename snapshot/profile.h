/* Machine profiles: the virtual hardware that saved memory needs. */
#pragma once

#include "cow-store/base/error.h"
#include "snapshot/records.pb-c.h"

enum {
    /* What new VMs get. docs/internals/formats.md lists the devices of each version. */
    PROFILE_VERSION = 2
};

/* How the versions differ. */
typedef struct {
    bool records_cpu; /* otherwise the CPU is whatever QEMU makes of the model's name */
    bool has_balloon; /* through which the guest reports its free pages */
} ProfileTraits;

/* NULL for a version that this release does not know. */
const ProfileTraits *profile_traits(const Record__Profile *profile);

/* Fails for a nested guest under TCG. QEMU saves a CPU that is inside an inner guest without
 * complaint, and then cannot load it. */
bool profile_check_savable(const Record__Profile *profile, GError **error);

/* Equal for two profiles if and only if they have the same hardware, whatever they boot. It is a
 * packed Profile. */
GBytes *profile_pack_hardware(const Record__Profile *profile);

/* Whether a VM can have these sizes on any host. */
bool profile_check_sizes(uint64_t memory_bytes, uint32_t cpus, uint64_t disk_bytes, GError **error);

/* Whether this release can build the machine. Its strings are then safe to hand to QEMU. */
bool profile_check(const Record__Profile *profile, GError **error);

/* A size as users write it, such as "512M". Free with g_free(). */
char *size_describe(uint64_t bytes);
