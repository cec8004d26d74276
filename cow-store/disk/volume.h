/* A disk as the server sees it: bytes to read and write. Any thread may call. Ranges must lie
 * inside the disk, which nbdkit sees to. */
#pragma once

#include "cow-store/disk/folder.h"

typedef struct Volume Volume;

/* Takes `folder`. A disk can have one Volume, among all processes. */
Volume *volume_open(Store *store, DiskFolder *folder, GError **error);
void volume_free(Volume *volume);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Volume, volume_free)

bool volume_read(Volume *volume, void *out, size_t size, uint64_t offset, GError **error);

/* `data` may be NULL, for zeros. These cost nothing where the disk has no data. */
bool volume_write(Volume *volume, const void *data, size_t size, uint64_t offset, GError **error);

bool volume_flush(Volume *volume, GError **error);
