/* The names under which the disk server offers disks. Knowing a name is what lets a client in, so
 * give each QEMU process its own. An export is a file of that name in the folder `exports`, so
 * directory_list() finds them. It outlives the engine and the server, but not a power cut.
 *
 * Calls block, but sync nothing. Any thread may call. */
#pragma once

#include "cow-store/disk/disk.h"

/* A new, unguessable name; free it with g_free(). A client can connect at once and learn the size,
 * but its reads and writes fail until the export is bound. Makes `exports` if it is missing. */
char *export_create(const char *exports, uint64_t size_bytes, GError **error);

/* Once for each export, to a disk of its size. Any number of exports may lead to one disk. */
bool export_bind(const char *exports, const char *name, const Disk *disk, GError **error);

bool export_exists(const char *exports, const char *name);

/* Makes a bound export again if its file was deleted, or has it follow a disk that was renamed. A
 * client that is connected goes on in either case; this is for one that connects again. */
bool export_restore(const char *exports, const char *name, const Disk *disk, GError **error);

/* Also fails all further requests of a client that is connected. A missing export is fine. */
bool export_remove(const char *exports, const char *name, GError **error);

/* Whether the server is at work on a request to it, however long the host's disk may take. */
bool export_is_busy(const char *exports, const char *name);
