#include "cow-store/disk/connection.h"

#include <sys/stat.h>

#include "cow-store/base/scope.h"
#include "cow-store/disk/export.h"

/* A disk is known by its folder's inode, since a new disk may take the path of a deleted one. */
typedef struct {
    dev_t device;
    ino_t inode;
    Volume *volume;
    unsigned users;
} OpenVolume;

struct DiskServer {
    Store *store;
    char *exports;
    pthread_mutex_t mutex; /* over `volumes` */
    GPtrArray *volumes;    /* OpenVolume */
};

struct DiskConnection {
    DiskServer *server;
    int export_fd;
    uint64_t size_bytes;
    _Atomic(OpenVolume *) opened; /* set once, at the first request after the export is bound */
};

DiskServer *disk_server_new(const char *store_directory, const char *exports, GError **error)
{
    Store *store = store_open_read_only(store_directory, error);
    if (!store)
        return NULL;
    DiskServer *server = g_new(DiskServer, 1);
    server->store = store;
    server->exports = g_strdup(exports);
    pthread_mutex_init(&server->mutex, NULL);
    server->volumes = g_ptr_array_new_with_free_func(g_free);
    return server;
}

void disk_server_free(DiskServer *server)
{
    g_ptr_array_unref(server->volumes);
    pthread_mutex_destroy(&server->mutex);
    g_free(server->exports);
    store_free(server->store);
    g_free(server);
}

/* The caller holds the mutex. */
static OpenVolume *volume_find_or_open(DiskServer *server, const char *directory, GError **error)
{
    g_autoptr(DiskFolder) folder = disk_folder_open(directory, error);
    struct stat status;
    if (!folder)
        return NULL;
    if (fstat(folder->fd, &status) < 0) {
        fail_errno(error, "cannot open the disk %s", directory);
        return NULL;
    }
    for (size_t i = 0; i < server->volumes->len; i++) {
        OpenVolume *opened = server->volumes->pdata[i];
        if (opened->device == status.st_dev && opened->inode == status.st_ino)
            return opened;
    }
    Volume *volume = volume_open(server->store, g_steal_pointer(&folder), error);
    if (!volume)
        return NULL;
    OpenVolume *opened = g_new(OpenVolume, 1);
    *opened = (OpenVolume){status.st_dev, status.st_ino, volume, 0};
    g_ptr_array_add(server->volumes, opened);
    return opened;
}

DiskConnection *disk_connection_open(DiskServer *server, const char *export_name, GError **error)
{
    g_autoptr(DiskConnection) connection = g_new0(DiskConnection, 1);
    connection->server = server;
    connection->export_fd =
        export_file_open(server->exports, export_name, &connection->size_bytes, error);
    return connection->export_fd < 0 ? NULL : g_steal_pointer(&connection);
}

void disk_connection_free(DiskConnection *connection)
{
    LOCK_SCOPE(&connection->server->mutex);
    OpenVolume *opened = connection->opened;
    if (opened && --opened->users == 0) {
        volume_free(opened->volume);
        g_ptr_array_remove_fast(connection->server->volumes, opened);
    }
    fd_clear(&connection->export_fd);
    g_free(connection);
}

uint64_t disk_connection_size(const DiskConnection *connection)
{
    return connection->size_bytes;
}

void disk_connection_mark_busy(DiskConnection *connection, bool busy)
{
    export_file_mark_busy(connection->export_fd, busy);
}

static bool connection_attach(DiskConnection *connection, GError **error)
{
    LOCK_SCOPE(&connection->server->mutex);
    if (connection->opened)
        return true;
    g_autofree char *directory = export_file_read_disk(connection->export_fd, error);
    OpenVolume *opened =
        directory ? volume_find_or_open(connection->server, directory, error) : NULL;
    if (!opened)
        return false;
    opened->users++;
    connection->opened = opened;
    return true;
}

Volume *disk_connection_volume(DiskConnection *connection, GError **error)
{
    if (!export_file_check(connection->export_fd, error) ||
        (!connection->opened && !connection_attach(connection, error)))
        return NULL;
    const OpenVolume *opened = connection->opened;
    return opened->volume;
}

bool disk_connection_flush(DiskConnection *connection, GError **error)
{
    /* A client that has reconnected flushes what it wrote before, so being bound is what counts. */
    if (!connection->opened) {
        g_autoptr(GError) cause = NULL;
        g_autofree char *directory = export_file_read_disk(connection->export_fd, &cause);
        if (g_error_matches(cause, TINE_ERROR, TINE_ERROR_WRONG_STATE))
            return true;
    }
    Volume *volume = disk_connection_volume(connection, error);
    return volume && volume_flush(volume, error);
}
