/* Keeps the home's disk server running. The server is a process of its own, so that guests keep
 * their disks while the engine restarts. Calls block. */
#pragma once

#include "engine/host/runtime.h"

#define DISK_SERVICE_SOCKET "disks.sock" /* in the runtime folder */

typedef struct DiskService DiskService;

/* Adopts the server or starts one, and starts another whenever it dies. One that new clients cannot
 * reach, or that knows the home by a path which it no longer has, is not adopted. */
DiskService *disk_service_open(const Runtime *runtime, const char *store_directory,
                               const char *exports_directory, GError **error);

/* Whether the server's files are in the runtime folder. */
bool disk_service_has_all_files(const DiskService *service);

/* Of the server that it has adopted or last started. */
pid_t disk_service_pid(const DiskService *service);

/* The server runs on, unless `stop` is set. */
void disk_service_close(DiskService *service, bool stop);
