#include "cow-store/store/database.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/statvfs.h>

/* Resizing would unmap the file under live readers, so the map has its final size from the start.
 * It takes only address space. */
#define MAP_BYTES (UINT64_C(1) << 40)

enum {
    MAX_READERS = 8192,
    NEARLY_FULL_BYTES = 16 << 20,
    FREE_LIST = 0, /* the handle of LMDB's own table of free pages */
};

static const struct {
    const char *name;
    unsigned flags;
} TABLES[TABLE_COUNT] = {
    [TABLE_COUNTERS] = {"counters", 0},
    [TABLE_FRAMES] = {"frames", 0},
    [TABLE_INDEX] = {"index", MDB_DUPSORT | MDB_DUPFIXED},
    [TABLE_RECORDS] = {"records", 0},
};

struct Database {
    char *directory;
    MDB_env *environment;
    MDB_dbi tables[TABLE_COUNT];
};

struct Transaction {
    Database *database;
    MDB_txn *handle;
    MDB_cursor *cursors[TABLE_COUNT];
};

static bool file_system_is_full(const char *path)
{
    struct statvfs status;
    return statvfs(path, &status) == 0 && status.f_bavail * status.f_frsize < NEARLY_FULL_BYTES;
}

static bool database_check(const Database *database, int status, GError **error)
{
    const char *directory = database->directory;
    if (status == MDB_SUCCESS)
        return true;
    if (status > 0) {
        /* LMDB reports a short write as EIO. */
        errno = status == EIO && file_system_is_full(directory) ? ENOSPC : status;
        return fail_errno(error, "cannot use the store in %s", directory);
    }
    switch (status) {
    case MDB_MAP_FULL:
        return fail(error, TINE_ERROR_EXHAUSTED, "the store in %s has reached its limit of 1 TiB",
                    directory);
    case MDB_CORRUPTED:
    case MDB_INCOMPATIBLE:
    case MDB_INVALID:
    case MDB_NOTFOUND:
    case MDB_PAGE_NOTFOUND:
        return fail(error, TINE_ERROR_DAMAGED, "the store in %s is damaged: %s", directory,
                    mdb_strerror(status));
    default:
        return fail(error, TINE_ERROR_FAILED, "cannot use the store in %s: %s", directory,
                    mdb_strerror(status));
    }
}

static int environment_open(Database *database, bool writable)
{
    unsigned flags = MDB_NOTLS | (writable ? 0 : MDB_RDONLY);
    int fd = -1;
    int status = mdb_env_create(&database->environment);
    MDB_env *environment = database->environment;
    status = status ?: mdb_env_set_mapsize(environment, MAP_BYTES);
    status = status ?: mdb_env_set_maxreaders(environment, MAX_READERS);
    status = status ?: mdb_env_set_maxdbs(environment, TABLE_COUNT);
    status = status ?: mdb_env_open(environment, database->directory, flags, 0600);
    status = status ?: mdb_env_get_fd(environment, &fd);
    /* LMDB leaves this one descriptor open across exec, where QEMU would inherit it. */
    if (status == MDB_SUCCESS && fcntl(fd, F_SETFD, FD_CLOEXEC) < 0)
        return errno;
    return status ?: mdb_reader_check(environment, NULL);
}

static bool tables_open(Database *database, bool writable, GError **error)
{
    g_autoptr(Transaction) transaction = writable ? transaction_begin_write(database, error)
                                                  : transaction_begin_read(database, error);
    if (!transaction)
        return false;
    for (Table table = 0; table < TABLE_COUNT; table++) {
        unsigned flags = TABLES[table].flags | (writable ? MDB_CREATE : 0);
        int status =
            mdb_dbi_open(transaction->handle, TABLES[table].name, flags, &database->tables[table]);
        if (!database_check(database, status, error))
            return false;
    }
    return transaction_commit(transaction, error);
}

Database *database_open(const char *directory, bool writable, GError **error)
{
    g_autoptr(Database) database = g_new0(Database, 1);
    database->directory = g_strdup(directory);
    if (!database_check(database, environment_open(database, writable), error) ||
        !tables_open(database, writable, error))
        return NULL;
    return g_steal_pointer(&database);
}

void database_free(Database *database)
{
    if (database->environment)
        mdb_env_close(database->environment);
    g_free(database->directory);
    g_free(database);
}

/* Each value of the free list is an array of page numbers that begins with its length. */
static int count_free_pages(MDB_txn *handle, uint64_t *count)
{
    MDB_cursor *cursor;
    int status = mdb_cursor_open(handle, FREE_LIST, &cursor);
    if (status != MDB_SUCCESS)
        return status;
    MDB_val key, value;
    while ((status = mdb_cursor_get(cursor, &key, &value, MDB_NEXT)) == MDB_SUCCESS) {
        size_t length;
        memcpy(&length, value.mv_data, sizeof length);
        *count += length;
    }
    mdb_cursor_close(cursor);
    return status == MDB_NOTFOUND ? MDB_SUCCESS : status;
}

bool database_bytes_in_use(Database *database, uint64_t *bytes, GError **error)
{
    MDB_envinfo info = {0};
    MDB_stat statistics = {0};
    for (;;) {
        g_autoptr(Transaction) transaction = transaction_begin_read(database, error);
        if (!transaction)
            return false;
        uint64_t free_pages = 0;
        int status = mdb_env_info(database->environment, &info);
        status = status ?: mdb_env_stat(database->environment, &statistics);
        status = status ?: count_free_pages(transaction->handle, &free_pages);
        if (!database_check(database, status, error))
            return false;
        /* The end of the file is known only for the latest commit, which must be the one read. */
        if (info.me_last_txnid == mdb_txn_id(transaction->handle)) {
            *bytes = (info.me_last_pgno + 1 - free_pages) * statistics.ms_psize;
            return true;
        }
    }
}

static Transaction *transaction_begin(Database *database, unsigned flags, GError **error)
{
    MDB_txn *handle;
    if (!database_check(database, mdb_txn_begin(database->environment, NULL, flags, &handle),
                        error))
        return NULL;
    Transaction *transaction = g_new0(Transaction, 1);
    transaction->database = database;
    transaction->handle = handle;
    return transaction;
}

Transaction *transaction_begin_read(Database *database, GError **error)
{
    return transaction_begin(database, MDB_RDONLY, error);
}

Transaction *transaction_begin_write(Database *database, GError **error)
{
    /* A disk server that was killed in a read would keep freed pages from reuse for ever. */
    if (!database_check(database, mdb_reader_check(database->environment, NULL), error))
        return NULL;
    return transaction_begin(database, 0, error);
}

static void cursors_close(Transaction *transaction)
{
    for (Table table = 0; table < TABLE_COUNT; table++)
        g_clear_pointer(&transaction->cursors[table], mdb_cursor_close);
}

bool transaction_commit(Transaction *transaction, GError **error)
{
    cursors_close(transaction);
    int status = mdb_txn_commit(g_steal_pointer(&transaction->handle));
    return transaction_check(transaction, status, error);
}

void transaction_free(Transaction *transaction)
{
    cursors_close(transaction);
    g_clear_pointer(&transaction->handle, mdb_txn_abort);
    g_free(transaction);
}

static int cursor_prepare(Transaction *transaction, Table table)
{
    if (transaction->cursors[table])
        return MDB_SUCCESS;
    return mdb_cursor_open(transaction->handle, transaction->database->tables[table],
                           &transaction->cursors[table]);
}

int transaction_get(Transaction *transaction, Table table, MDB_val *key, MDB_val *value,
                    MDB_cursor_op operation)
{
    int status = cursor_prepare(transaction, table);
    return status ?: mdb_cursor_get(transaction->cursors[table], key, value, operation);
}

int transaction_put(Transaction *transaction, Table table, MDB_val *key, MDB_val *value,
                    unsigned flags)
{
    int status = cursor_prepare(transaction, table);
    return status ?: mdb_cursor_put(transaction->cursors[table], key, value, flags);
}

int transaction_delete_current(Transaction *transaction, Table table)
{
    return mdb_cursor_del(transaction->cursors[table], 0);
}

int transaction_count_current(Transaction *transaction, Table table, size_t *count)
{
    return mdb_cursor_count(transaction->cursors[table], count);
}

int transaction_get_counter(Transaction *transaction, const char *name, uint64_t *value)
{
    MDB_val key = {strlen(name), (char *)name}, stored;
    int status = transaction_get(transaction, TABLE_COUNTERS, &key, &stored, MDB_SET_KEY);
    *value = 0;
    if (status != MDB_SUCCESS)
        return status == MDB_NOTFOUND ? MDB_SUCCESS : status;
    if (stored.mv_size != sizeof *value)
        return MDB_CORRUPTED;
    memcpy(value, stored.mv_data, sizeof *value);
    return MDB_SUCCESS;
}

int transaction_set_counter(Transaction *transaction, const char *name, uint64_t value)
{
    MDB_val key = {strlen(name), (char *)name};
    return transaction_put(transaction, TABLE_COUNTERS, &key, &(MDB_val){sizeof value, &value}, 0);
}

bool transaction_check(const Transaction *transaction, int status, GError **error)
{
    return database_check(transaction->database, status, error);
}
