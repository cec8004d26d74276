/* The disk server and its exports. The server is one process that serves all the disks of a home
 * over NBD. It keeps nothing of its own, so it may be killed and started again at any moment.
 *
 * An export is a name under which it offers a disk. Knowing a name is what lets a client in, so
 * give each QEMU process its own. Each is a file of that name in the folder `exports`, so
 * directory_list() finds them. It outlives the engine and the server, but not a power cut.
 *
 * Calls block, but sync nothing. Any thread may call. */
#pragma once

#include "cow-store/disk/disk.h"

#define DISK_SERVER_PROGRAM "tine-disks"

enum {
    DISK_SERVER_SOCKET_FD = 3
};

/* The command that runs the server. Start it as the engine's user, once the store exists, with a
 * listening socket as descriptor DISK_SERVER_SOCKET_FD. It stays in the foreground and logs to
 * stderr. `program` is the path of DISK_SERVER_PROGRAM. Free with g_strfreev(). */
GStrv disk_server_argv(const char *program, const char *store_directory, const char *exports,
                       GError **error);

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

/* The server's side */

/* Returns a descriptor, or -1. `name` may come from a client. */
int export_file_open(const char *exports, const char *name, uint64_t *size_bytes, GError **error);

/* Fails with TINE_ERROR_WRONG_STATE while the export is not bound. Free with g_free(). */
char *export_file_read_disk(int fd, GError **error);

/* Fails after export_remove(), which empties the file. One that somebody has merely deleted goes
 * on serving. */
bool export_file_check(int fd, GError **error);

/* For export_is_busy(). The mark goes with the descriptor, so a server that dies leaves none. */
void export_file_mark_busy(int fd, bool busy);
