#include "cow-store/store/store.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "cow-store/store/free-space.h"
#include "cow-store/store/store-private.h"

/* The version lies in a file of its own, because merely opening LMDB writes to the folder. */
#define FORMAT "tine store 1\n"

enum {
    CACHE_IDLE_MS = 15 * 1000,
    MIN_CACHE_BYTES = 64 << 20,
    MAX_CACHE_BYTES = 1 << 30,
    RAM_PER_CACHE = 16,
};

static bool format_check(const char *directory, GError **error)
{
    g_autofree char *path = g_build_filename(directory, "format", NULL);
    char text[64] = "";
    auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, text, sizeof text - 1) < 0)
        return fail_errno(error, "cannot read the store's version from %s", path);
    if (strcmp(text, FORMAT) == 0)
        return true;
    g_autofree char *shown = g_strescape(g_strchomp(text), NULL);
    return fail(error, TINE_ERROR_UNSUPPORTED,
                "the store in %s has the unknown format '%s'; use the Tine that wrote it",
                directory, shown);
}

static bool store_exists(const char *directory)
{
    g_auto(GStrv) names = directory_list(directory);
    return g_strv_contains((const char *const *)names, "format") ||
           g_strv_contains((const char *const *)names, "data.mdb");
}

static bool store_lock(Store *store, const char *directory, GError **error)
{
    store->lock_fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (store->lock_fd >= 0 && flock(store->lock_fd, LOCK_EX | LOCK_NB) == 0)
        return true;
    if (errno == EWOULDBLOCK)
        return fail(error, TINE_ERROR_WRONG_STATE, "the store in %s is in use by another engine",
                    directory);
    return fail_errno(error, "cannot lock the store in %s", directory);
}

static Store *store_new(const char *directory, size_t cache_bytes)
{
    Store *store = g_new(Store, 1);
    *store = (Store){
        .directory = g_strdup(directory),
        .lock_fd = -1,
        .cache = frame_cache_new(cache_bytes, CACHE_IDLE_MS),
        .ledger = ledger_new(),
        .quota_bytes = UINT64_MAX,
        .survey_mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    return store;
}

static bool store_attach(Store *store, const char *directory, bool writable, GError **error)
{
    if (!format_check(directory, error))
        return false;
    store->database = database_open(directory, writable, error);
    return store->database != NULL;
}

Store *store_open(const char *directory, GError **error)
{
    g_autoptr(Store) store = store_new(directory, MIN_CACHE_BYTES);
    if (!directory_make(directory, 0700, error) || !store_lock(store, directory, error))
        return NULL;
    g_autofree char *format = g_build_filename(directory, "format", NULL);
    if (!store_exists(directory) && !file_replace(format, FORMAT, strlen(FORMAT), true, error))
        return NULL;

    /* LMDB syncs its file, but not the entries that lead to it. */
    g_autofree char *parent = g_build_filename(directory, "..", NULL);
    if (!store_attach(store, directory, true, error) || !directory_sync(directory, error) ||
        !directory_sync(parent, error))
        return NULL;
    return g_steal_pointer(&store);
}

Store *store_open_read_only(const char *directory, GError **error)
{
    /* The writer comes back mostly to nodes, but a reader to the disks of all guests. */
    long share = sysconf(_SC_PHYS_PAGES) / RAM_PER_CACHE * sysconf(_SC_PAGESIZE);
    g_autoptr(Store) store = store_new(directory, CLAMP(share, MIN_CACHE_BYTES, MAX_CACHE_BYTES));
    return store_attach(store, directory, false, error) ? g_steal_pointer(&store) : NULL;
}

void store_free(Store *store)
{
    g_clear_pointer(&store->database, database_free);
    frame_cache_free(store->cache);
    ledger_unref(store->ledger);
    fd_clear(&store->lock_fd);
    g_free(store->directory);
    g_free(store);
}

void store_set_quota(Store *store, uint64_t quota_bytes)
{
    store->quota_bytes = quota_bytes;
}

void store_share_reserve(Store *store)
{
    database_share_reserve(store->database);
}

bool store_bytes_in_use(Store *store, uint64_t *bytes, GError **error)
{
    return database_bytes_in_use(store->database, bytes, error);
}

bool store_bytes_on_disk(Store *store, uint64_t *bytes, GError **error)
{
    return database_bytes_on_disk(store->database, bytes, error);
}
