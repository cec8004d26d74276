/* A disk as the server sees it: bytes to read and write. Any thread may call. Ranges must lie
 * inside the disk. */
#pragma once

#include "cow-store/disk/folder.h"

typedef struct Volume Volume;

/* Takes `folder`. A disk can have one Volume, among all processes. */
Volume *volume_open(Store *store, DiskFolder *folder, GError **error);
void volume_free(Volume *volume);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Volume, volume_free)

bool volume_read(Volume *volume, void *out, size_t size, uint64_t offset, GError **error);

/* Reads whole pages into a pipe, without copying them. Fails, rather than wait, if the pipe is
 * full. Until they are taken out, pages may change with later writes to the same place. */
bool volume_splice(Volume *volume, int pipe_fd, size_t size, uint64_t offset, GError **error);

/* `data` may be NULL, for zeros. These cost nothing where the disk has no data. */
bool volume_write(Volume *volume, const void *data, size_t size, uint64_t offset, GError **error);

bool volume_flush(Volume *volume, GError **error);
