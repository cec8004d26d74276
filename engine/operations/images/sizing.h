/* The sizes of a VM that is about to be made. */
#pragma once

#include "snapshot/content.h"

/* What a VM gets from an image with such a disk, if nothing else is asked for. */
Record__Profile sizing_default(uint64_t disk_bytes);

/* Gives the profile each size that is not 0, and refuses what cannot be done. */
bool sizing_apply(Record__Profile *profile, uint64_t memory_bytes, uint32_t cpus,
                  uint64_t disk_bytes, GError **error);

/* Blocks. The result is committed, and only the pin keeps it. */
Pin *sizing_grow_disk(Store *store, Tree *disk, uint64_t size_bytes, GError **error);
