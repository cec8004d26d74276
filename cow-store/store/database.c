#include "cow-store/store/database.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "cow-store/base/scope.h"
#include "cow-store/store/database-private.h"
#include "cow-store/store/free-space.h"
#include "cow-store/store/trap.h"

enum {
    MAX_READERS = 8192,
    NEARLY_FULL_BYTES = 16 << 20,
    LOCK_FILE_BYTES = (MAX_READERS + 2) * 64,
};

static const struct {
    const char *name;
    unsigned flags;
} TABLES[TABLE_FREE] = {
    [TABLE_COUNTERS] = {"counters", 0},
    [TABLE_FRAMES] = {"frames", 0},
    [TABLE_INDEX] = {"index", MDB_DUPSORT | MDB_DUPFIXED},
    [TABLE_RECORDS] = {"records", 0},
};

static bool file_system_is_full(const char *path)
{
    struct statvfs status;
    return statvfs(path, &status) == 0 && status.f_bavail * status.f_frsize < NEARLY_FULL_BYTES;
}

bool database_check(const Database *database, int status, GError **error)
{
    const char *directory = database->directory;
    if (status == MDB_SUCCESS)
        return true;
    if (status > 0) {
        /* LMDB reports a short write as EIO. */
        errno = status == EIO && file_system_is_full(directory) ? ENOSPC : status;
        if (errno == ENOSPC || errno == EDQUOT)
            return fail_errno(error, "the disk that holds the store in %s is full", directory);
        return fail_errno(error, "cannot use the store in %s", directory);
    }
    switch (status) {
    case MDB_MAP_FULL:
        return fail(error, TINE_ERROR_EXHAUSTED, "the store in %s has reached its limit of 1 TiB",
                    directory);
    case STATUS_TRAPPED:
        return fail(error, TINE_ERROR_DAMAGED,
                    "the store in %s is damaged: data.mdb is cut short, garbled or unreadable",
                    directory);
    case MDB_BAD_TXN:
    case MDB_CORRUPTED:
    case MDB_CURSOR_FULL:
    case MDB_INCOMPATIBLE:
    case MDB_INVALID:
    case MDB_KEYEXIST:
    case MDB_NOTFOUND:
    case MDB_PAGE_NOTFOUND:
        return fail(error, TINE_ERROR_DAMAGED, "the store in %s is damaged: %s", directory,
                    mdb_strerror(status));
    default:
        return fail(error, TINE_ERROR_FAILED, "cannot use the store in %s: %s", directory,
                    mdb_strerror(status));
    }
}

/* LMDB writes to this file through a mapping, where a hole on a full disk would be a SIGBUS.
 * Closing it gives up the process's locks on it, so this must come first. */
static void lock_file_allocate(const char *directory)
{
    g_autofree char *path = g_build_filename(directory, "lock.mdb", NULL);
    auto_fd int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0)
        fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, LOCK_FILE_BYTES);
}

static bool data_file_is_empty(const char *directory)
{
    g_autofree char *data = g_build_filename(directory, DATA_FILE, NULL);
    struct stat status;
    return stat(data, &status) < 0 ? errno == ENOENT : status.st_size == 0;
}

/* LMDB would take it for a new store. The reserve shows that there was one. */
static bool data_file_is_lost(const char *directory)
{
    g_autofree char *reserve = g_build_filename(directory, RESERVE_FILE, NULL);
    return data_file_is_empty(directory) && access(reserve, F_OK) == 0;
}

static int environment_open(Database *database, bool writable)
{
    unsigned flags = MDB_NOTLS | (writable ? 0 : MDB_RDONLY);
    MDB_stat statistics = {0};
    if (data_file_is_lost(database->directory))
        return STATUS_TRAPPED;
    if (writable)
        lock_file_allocate(database->directory);
    int status = mdb_env_create(&database->environment);
    MDB_env *environment = database->environment;
    status = status ?: trap_install(environment, database->directory);
    status = status ?: mdb_env_set_mapsize(environment, MAP_BYTES);
    status = status ?: mdb_env_set_maxreaders(environment, MAX_READERS);
    status = status ?: mdb_env_set_maxdbs(environment, TABLE_COUNT);
    status = status ?: mdb_env_open(environment, database->directory, flags, 0600);
    status = status ?: mdb_env_get_fd(environment, &database->fd);
    status = status ?: mdb_env_stat(environment, &statistics);
    database->page_bytes = statistics.ms_psize;
    /* LMDB leaves this one descriptor open across exec, where QEMU would inherit it. */
    if (status == MDB_SUCCESS && fcntl(database->fd, F_SETFD, FD_CLOEXEC) < 0)
        return errno;
    return status ?: mdb_reader_check(environment, NULL);
}

/* LMDB must not see meta pages that are damaged, but it is LMDB that makes the first. */
static bool files_open(Database *database, bool writable, GError **error)
{
    const char *directory = database->directory;
    bool is_new = data_file_is_empty(directory);
    if (writable && !is_new && !(database->head = head_open(directory, error)))
        return false;
    if (!database_check(database, environment_open(database, writable), error))
        return false;
    if (!writable || !is_new)
        return true;
    g_autofree char *copy = g_build_filename(directory, COPY_FILE, NULL);
    unlink(copy); /* of a store that was here before */
    database->head = head_open(directory, error);
    return database->head != NULL;
}

/* While any process has the store open, LMDB takes the number of the latest commit from lock.mdb.
 */
static bool writer_check(const Transaction *writer, GError **error)
{
    const Database *database = writer->database;
    return mdb_txn_id(writer->handle) == head_latest(database->head).commit + 1 ||
           fail(error, TINE_ERROR_WRONG_STATE,
                "another process has the store in %s open at another commit; end tine-disks first",
                database->directory);
}

/* A writer begins with a write transaction, which also completes a commit that its predecessor died
 * in. Only a new store gets new tables: in any other, one that is missing is damage. */
static bool tables_open(Database *database, bool writable, GError **error)
{
    g_autoptr(Transaction) transaction = writable ? transaction_begin_write(database, error)
                                                  : transaction_begin_read(database, error);
    if (!transaction || (writable && !writer_check(transaction, error)))
        return false;
    bool create = writable && mdb_txn_id(transaction->handle) == 1;
    for (Table table = 0; table < TABLE_FREE; table++) {
        unsigned flags = TABLES[table].flags | (create ? MDB_CREATE : 0);
        int status = transaction_open_table(transaction, TABLES[table].name, flags,
                                            &database->tables[table]);
        if (!database_check(database, status, error))
            return false;
    }
    return transaction_commit(transaction, error);
}

Database *database_open(const char *directory, bool writable, GError **error)
{
    g_autoptr(Database) database = g_new0(Database, 1);
    database->directory = g_strdup(directory);
    if (!files_open(database, writable, error) || !tables_open(database, writable, error))
        return NULL;
    if (writable) {
        database->reserve = reserve_open(directory);
        database->garbled =
            !database_check_structure(database, head_needs_whole_check(database->head), NULL);
    }
    return g_steal_pointer(&database);
}

void database_free(Database *database)
{
    if (database->environment)
        mdb_env_close(database->environment);
    g_clear_pointer(&database->head, head_free);
    g_clear_pointer(&database->reserve, reserve_free);
    g_free(database->directory);
    g_free(database);
}

bool database_refill_reserve(Database *database)
{
    return reserve_refill(database->reserve);
}

void database_share_reserve(Database *database)
{
    reserve_share(database->reserve);
}

/* A commit that failed leaves what it wrote beyond the last page, and that is all the room that the
 * disk had. */
static void file_trim(Database *database)
{
    g_autoptr(Transaction) writer = transaction_begin_write(database, NULL);
    struct stat status;
    if (!writer || fstat(database->fd, &status) < 0)
        return;
    off_t end = (off_t)((head_latest(database->head).last_page + 1) * database->page_bytes);
    if (status.st_size > end && ftruncate(database->fd, end) < 0)
        g_debug("cannot trim the store in %s: %s", database->directory, g_strerror(errno));
}

static bool write_once(Database *database, WriteFunc write, void *data, GError **error)
{
    g_autoptr(Transaction) transaction = transaction_begin_write(database, error);
    return transaction && write(transaction, data, error) && transaction_commit(transaction, error);
}

bool database_write(Database *database, Spending spending, WriteFunc write, void *data,
                    GError **error)
{
    if (!database->reserve || database->garbled)
        return database_check(database, database->garbled ? STATUS_TRAPPED : EACCES, error);
    if (spending == KEEP_RESERVE)
        reserve_refill(database->reserve);
    g_autoptr(GError) cause = NULL;
    while (!write_once(database, write, data, &cause) && cause->code == TINE_ERROR_EXHAUSTED) {
        file_trim(database);
        if (spending == KEEP_RESERVE || !reserve_release(database->reserve))
            break;
        g_clear_error(&cause);
    }
    reserve_refill(database->reserve);
    if (!cause)
        return true;
    g_propagate_error(error, g_steal_pointer(&cause));
    return false;
}
