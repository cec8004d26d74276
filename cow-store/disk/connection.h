/* The disk server's clients, and the volumes that they share. Any thread may call. */
#pragma once

#include "cow-store/disk/volume.h"

typedef struct DiskServer DiskServer;

DiskServer *disk_server_new(const char *store_directory, const char *exports, GError **error);

/* Once it has no connections. */
void disk_server_free(DiskServer *server);

typedef struct DiskConnection DiskConnection;

DiskConnection *disk_connection_open(DiskServer *server, const char *export_name, GError **error);
void disk_connection_free(DiskConnection *connection);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DiskConnection, disk_connection_free)

uint64_t disk_connection_size(const DiskConnection *connection);

/* Around each request, up to the end of its reply. */
void disk_connection_mark_busy(DiskConnection *connection, bool busy);

/* For one request. Fails unless the export is bound, and still exists. */
Volume *disk_connection_volume(DiskConnection *connection, GError **error);

/* Succeeds on an export that is not bound, since QEMU flushes whenever it stops. */
bool disk_connection_flush(DiskConnection *connection, GError **error);
