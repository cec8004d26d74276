#include "engine/operations/images/sizing.h"

#include "cow-store/store/records.h"
#include "engine/host/headroom.h"
#include "snapshot/profile.h"

#define DEFAULT_MEMORY_BYTES (UINT64_C(1) << 30)

Record__Profile sizing_default(uint64_t disk_bytes)
{
    Record__Profile profile = RECORD__PROFILE__INIT;
    profile.memory_bytes = DEFAULT_MEMORY_BYTES;
    profile.cpus = 1;
    profile.disk_bytes = disk_bytes;
    return profile;
}

bool sizing_apply(Record__Profile *profile, uint64_t memory_bytes, uint32_t cpus,
                  uint64_t disk_bytes, GError **error)
{
    uint64_t own_disk_bytes = profile->disk_bytes;
    profile->memory_bytes = memory_bytes ?: profile->memory_bytes;
    profile->cpus = cpus ?: profile->cpus;
    profile->disk_bytes = disk_bytes ?: own_disk_bytes;
    if (!profile_check_sizes(profile->memory_bytes, profile->cpus, profile->disk_bytes, error) ||
        !headroom_check_size(profile->memory_bytes, error))
        return false;
    if (profile->disk_bytes >= own_disk_bytes)
        return true;
    g_autofree char *size = size_describe(own_disk_bytes);
    return fail(error, TINE_ERROR_INVALID, "its disk has %s, and a disk can only grow", size);
}

Pin *sizing_grow_disk(Store *store, Tree *disk, uint64_t size_bytes, GError **error)
{
    g_autoptr(Ingest) ingest = ingest_new(store);
    if (disk->size_bytes != size_bytes && (!tree_grow(ingest, disk, size_bytes, disk, error) ||
                                           !records_commit(store, NULL, ingest, error)))
        return NULL;
    return pin_new(store, disk, 1);
}
