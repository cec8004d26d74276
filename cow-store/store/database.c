/* LMDB has no checksums and trusts its file, so damage is kept from it in three ways. Its meta
 * pages are checked and restored before each write (meta-pages.h). Its trees are checked at
 * opening, and before work on the whole store (lmdb-format.h). And each call that goes through the
 * file's pages runs in a signal guard (signal-guard.h).
 *
 * A write that finds the disk full can be tried again with room from the reserve (reserve.h). */
#include "cow-store/store/database.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "cow-store/store/lmdb-format.h"
#include "cow-store/store/meta-pages.h"
#include "cow-store/store/reserve.h"
#include "cow-store/store/signal-guard.h"

enum {
    MAX_READERS = 8192,
    NEARLY_FULL_BYTES = 16 << 20,
    LOCK_FILE_BYTES = (MAX_READERS + 2) * 64,
    OVERFLOW_FLAG = 0x04,
    MAX_HOLE_BYTES = 8 << 20,
    STEP_US = 5000, /* how long a hole takes is up to the file system, so steps go by the clock */
};

struct Database {
    char *directory;
    MDB_env *environment;
    int fd;            /* of the data file; the environment's */
    size_t page_bytes; /* of LMDB's pages */
    MDB_dbi tables[TABLE_COUNT];
    MetaPages *metas; /* NULL in a reader */
    Reserve *reserve; /* NULL in a reader */
    bool garbled;     /* the trees that every commit changes are damaged, so no commit is tried */
};

struct Transaction {
    Database *database;
    MDB_txn *handle;
    bool writes;
    MDB_cursor *cursors[TABLE_COUNT];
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

static bool database_check(const Database *database, int status, GError **error)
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
    case STATUS_DAMAGED:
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

/* Transactions */

typedef struct {
    MDB_txn *handle;
    const char *name;
    MDB_dbi *table;
    MDB_cursor **cursor;
    MDB_val *key, *value;
    unsigned argument;
    size_t count;
} Call;

static int call_open_table(void *data)
{
    Call *call = data;
    return mdb_dbi_open(call->handle, call->name, call->argument, call->table);
}

static int call_open_cursor(void *data)
{
    Call *call = data;
    return mdb_cursor_open(call->handle, *call->table, call->cursor);
}

static int call_get(void *data)
{
    Call *call = data;
    return mdb_cursor_get(*call->cursor, call->key, call->value, call->argument);
}

static int call_put(void *data)
{
    Call *call = data;
    return mdb_cursor_put(*call->cursor, call->key, call->value, call->argument);
}

static int call_delete(void *data)
{
    return mdb_cursor_del(*((Call *)data)->cursor, 0);
}

static int call_count(void *data)
{
    Call *call = data;
    return mdb_cursor_count(*call->cursor, &call->count);
}

static int call_count_table(void *data)
{
    Call *call = data;
    MDB_stat statistics = {0};
    int status = mdb_stat(call->handle, *call->table, &statistics);
    call->count = statistics.ms_entries;
    return status;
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
    transaction->writes = !(flags & MDB_RDONLY);
    return transaction;
}

Transaction *transaction_begin_read(Database *database, GError **error)
{
    return transaction_begin(database, MDB_RDONLY, error);
}

Transaction *transaction_begin_write(Database *database, GError **error)
{
    /* A disk server that was killed in a read would keep freed pages from reuse for ever. */
    int status =
        mdb_reader_check(database->environment, NULL) ?: meta_pages_restore(database->metas);
    return database_check(database, status, error) ? transaction_begin(database, 0, error) : NULL;
}

static void cursors_close(Transaction *transaction)
{
    for (Table table = 0; table < TABLE_COUNT; table++)
        g_clear_pointer(&transaction->cursors[table], mdb_cursor_close);
}

static bool transaction_commit(Transaction *transaction, GError **error)
{
    cursors_close(transaction);
    int status = transaction->writes
                     ? meta_pages_commit(transaction->database->metas, transaction->handle)
                     : mdb_txn_commit(transaction->handle);
    if (status != STATUS_DAMAGED)
        transaction->handle = NULL;
    return transaction_check(transaction, status, error);
}

void transaction_free(Transaction *transaction)
{
    cursors_close(transaction);
    g_clear_pointer(&transaction->handle, mdb_txn_abort);
    g_free(transaction);
}

static int cursor_call(Transaction *transaction, Table table, int (*function)(void *), Call *call)
{
    call->handle = transaction->handle;
    call->table = &transaction->database->tables[table];
    call->cursor = &transaction->cursors[table];
    int status = *call->cursor ? MDB_SUCCESS : signal_guard_run(call_open_cursor, call);
    return status ?: signal_guard_run(function, call);
}

static int transaction_open_table(Transaction *transaction, const char *name, unsigned flags,
                                  MDB_dbi *table)
{
    Call call = {.handle = transaction->handle, .name = name, .argument = flags};
    call.table = table;
    return signal_guard_run(call_open_table, &call);
}

int transaction_get(Transaction *transaction, Table table, MDB_val *key, MDB_val *value,
                    MDB_cursor_op operation)
{
    /* LMDB leaves it unset on a page whose garbled flags say that it holds only keys. */
    if (operation != MDB_GET_BOTH_RANGE)
        *value = (MDB_val){0};
    Call call = {.key = key, .value = value, .argument = operation};
    int status = cursor_call(transaction, table, call_get, &call);
    if (status != MDB_SUCCESS)
        return status;
    bool readable = mapping_is_readable(key->mv_data, key->mv_size) &&
                    (table == TABLE_FRAMES || mapping_is_readable(value->mv_data, value->mv_size));
    return readable ? MDB_SUCCESS : STATUS_DAMAGED;
}

int transaction_put(Transaction *transaction, Table table, MDB_val *key, MDB_val *value,
                    unsigned flags)
{
    Call call = {.key = key, .value = value, .argument = flags};
    return cursor_call(transaction, table, call_put, &call);
}

int transaction_delete_current(Transaction *transaction, Table table)
{
    return cursor_call(transaction, table, call_delete, &(Call){0});
}

int transaction_count_current(Transaction *transaction, Table table, size_t *count)
{
    Call call = {0};
    int status = cursor_call(transaction, table, call_count, &call);
    *count = call.count;
    return status;
}

int transaction_count_table(Transaction *transaction, Table table, size_t *count)
{
    Call call = {0};
    int status = cursor_call(transaction, table, call_count_table, &call);
    *count = call.count;
    return status;
}

/* A value that is too large for a leaf follows this, at the start of pages of its own. */
typedef struct {
    uint64_t first_page;
    uint16_t padding;
    uint16_t flags;
    uint32_t page_count;
} OverflowHeader;

bool transaction_can_free(const Transaction *transaction, const MDB_val *value)
{
    const Database *database = transaction->database;
    OverflowHeader header, named;
    if ((uintptr_t)value->mv_data % database->page_bytes != sizeof header)
        return true;
    const char *start = (const char *)value->mv_data - sizeof header;
    if (!mapping_is_readable(start, sizeof header))
        return false;
    memcpy(&header, start, sizeof header);
    return header.flags == OVERFLOW_FLAG &&
           header.page_count == (sizeof header + value->mv_size - 1) / database->page_bytes + 1 &&
           header.first_page <= UINT32_MAX &&
           file_read_at(database->fd, &named, sizeof named,
                        header.first_page * database->page_bytes) &&
           memcmp(&header, &named, sizeof header) == 0;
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

/* Writing */

bool database_refill_reserve(Database *database)
{
    return reserve_refill(database->reserve);
}

void database_share_reserve(Database *database)
{
    reserve_share(database->reserve);
}

/* A commit that failed leaves what it wrote beyond the last page, which may be all the room that
 * the disk had. */
static void file_trim(Database *database)
{
    g_autoptr(Transaction) writer = transaction_begin_write(database, NULL);
    struct stat status;
    if (!writer || fstat(database->fd, &status) < 0)
        return;
    off_t end = (off_t)((meta_pages_latest(database->metas).last_page + 1) * database->page_bytes);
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
        return database_check(database, database->garbled ? STATUS_DAMAGED : EACCES, error);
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

/* Measuring and checking, by the list of free pages */

typedef struct {
    Transaction *transaction; /* in which it was read */
    LmdbMeta meta;
    uint64_t page_count; /* of the file, as LMDB sees it */
    uint64_t free_count;
    uint8_t *bits; /* one for each page, set if it is free; NULL if not asked for */
} FreeList;

static void free_list_clear(FreeList *list)
{
    g_clear_pointer(&list->transaction, transaction_free);
    g_clear_pointer(&list->bits, g_free);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(FreeList, free_list_clear)

static bool page_is_free(const FreeList *list, uint64_t page)
{
    return list->bits[page / 8] >> page % 8 & 1;
}

static uint64_t word_at(const MDB_val *value, size_t index)
{
    uint64_t word;
    memcpy(&word, (const char *)value->mv_data + index * sizeof word, sizeof word);
    return word;
}

/* A value is a count, and then that many page numbers in descending order. */
static bool free_list_add(FreeList *list, const MDB_val *value)
{
    size_t words = value->mv_size / sizeof(uint64_t);
    if (words == 0 || word_at(value, 0) >= words)
        return false;
    uint64_t count = word_at(value, 0), above = list->page_count;
    list->free_count += count;
    for (size_t i = 1; list->bits && i <= count; i++) {
        uint64_t page = word_at(value, i);
        if (page < META_PAGES || page >= above || page_is_free(list, page))
            return false;
        list->bits[page / 8] |= 1 << page % 8;
        above = page;
    }
    return list->free_count <= list->page_count;
}

/* A key is the number of the commit that freed those pages. Reads those below `end`. */
static int free_list_fill(Transaction *transaction, uint64_t end, FreeList *list)
{
    MDB_val key, value;
    int status = transaction_get(transaction, TABLE_FREE, &key, &value, MDB_FIRST);
    while (status == MDB_SUCCESS) {
        if (key.mv_size != sizeof end)
            return MDB_CORRUPTED;
        if (word_at(&key, 0) >= end)
            break;
        if (!free_list_add(list, &value))
            return MDB_CORRUPTED;
        status = transaction_get(transaction, TABLE_FREE, &key, &value, MDB_NEXT);
    }
    return status == MDB_NOTFOUND ? MDB_SUCCESS : status;
}

/* The result belongs to the transaction's commit only if there has been no other since. */
static bool meta_read(const Transaction *transaction, LmdbMeta *meta)
{
    const Database *database = transaction->database;
    uint64_t page = mdb_txn_id(transaction->handle) % META_PAGES;
    return file_read_at(database->fd, meta, sizeof *meta, page * database->page_bytes);
}

/* The commit after next overwrites the meta page, so it is trusted only if there has been none. */
static bool free_list_begin(Database *database, FreeList *list, GError **error)
{
    list->transaction = transaction_begin_read(database, error);
    while (list->transaction) {
        if (!meta_read(list->transaction, &list->meta))
            return database_check(database, errno, error);
        g_autoptr(Transaction) earlier = list->transaction;
        list->transaction = transaction_begin_read(database, error);
        if (list->transaction &&
            mdb_txn_id(list->transaction->handle) == mdb_txn_id(earlier->handle)) {
            list->page_count = list->meta.last_page + 1;
            return list->meta.last_page < MAP_BYTES / database->page_bytes ||
                   database_check(database, MDB_CORRUPTED, error);
        }
    }
    return false;
}

static bool free_list_read(Database *database, uint64_t end, bool with_bits, FreeList *list,
                           GError **error)
{
    if (!free_list_begin(database, list, error))
        return false;
    list->bits = with_bits ? g_malloc0(list->page_count / 8 + 1) : NULL;
    return database_check(database, free_list_fill(list->transaction, end, list), error);
}

bool database_bytes_in_use(Database *database, uint64_t *bytes, GError **error)
{
    g_auto(FreeList) list = {0};
    if (!free_list_read(database, UINT64_MAX, false, &list, error))
        return false;
    *bytes = (list.page_count - list.free_count) * database->page_bytes;
    return true;
}

static bool file_measure(const Database *database, struct stat *status, GError **error)
{
    return fstat(database->fd, status) == 0 ||
           fail_errno(error, "cannot measure the store in %s", database->directory);
}

bool database_bytes_on_disk(Database *database, uint64_t *bytes, GError **error)
{
    struct stat status;
    if (!file_measure(database, &status, error))
        return false;
    *bytes = (uint64_t)status.st_blocks * S_BLKSIZE;
    return true;
}

bool database_check_structure(Database *database, bool whole, GError **error)
{
    g_auto(FreeList) list = {0};
    return database_check(database, meta_pages_restore(database->metas), error) &&
           free_list_read(database, UINT64_MAX, true, &list, error) &&
           (lmdb_trees_are_sound(database->fd, &list.meta, list.bits, whole) ||
            database_check(database, STATUS_DAMAGED, error));
}

/* Giving space back. LMDB never shrinks its file. A compacted copy would need room, and the disk
 * server would go on reading the original. So holes are punched where LMDB would be free to write.
 * No reader looks there, and neither does LMDB after a crash. */

/* The counter means nothing, but a transaction that changes nothing makes no commit. */
static bool commit_count(Transaction *transaction, void *data, GError **error)
{
    uint64_t count;
    int status = transaction_get_counter(transaction, "ripenings", &count);
    status = status ?: transaction_set_counter(transaction, "ripenings", count + 1);
    return transaction_check(transaction, status, error);
}

bool database_commit_nothing(Database *database, GError **error)
{
    return database_write(database, SPEND_RESERVE, commit_count, NULL, error);
}

/* A line of mdb_reader_list() gives a process, a thread and a commit. Headings and idle readers do
 * not end in a number. */
static int reader_note(const char *line, void *data)
{
    uint64_t *oldest = data;
    const char *last_word = strrchr(line, ' ');
    if (last_word && g_ascii_isdigit(last_word[1]))
        *oldest = MIN(*oldest, g_ascii_strtoull(last_word + 1, NULL, 10));
    return 0;
}

/* Punches the next run of free pages that has data. */
static bool hole_punch(const Database *database, const FreeList *list, PunchProgress *progress)
{
    off_t data = lseek(database->fd, (off_t)progress->offset, SEEK_DATA);
    if (data < 0 && errno != ENXIO)
        return false;
    uint64_t first = data < 0 ? list->page_count : (uint64_t)data / database->page_bytes;
    while (first < list->page_count && !page_is_free(list, first))
        first++;
    uint64_t end = first, limit = first + MAX_HOLE_BYTES / database->page_bytes;
    while (end < MIN(limit, list->page_count) && page_is_free(list, end))
        end++;
    uint64_t size = (end - first) * database->page_bytes;
    progress->offset = MIN(end * database->page_bytes, progress->end);
    return size == 0 || (fault_check("compact.punch", NULL) &&
                         fallocate(database->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                   (off_t)(first * database->page_bytes), (off_t)size) == 0);
}

bool database_punch_holes(Database *database, PunchProgress *progress, GError **error)
{
    /* This transaction is never committed. It keeps other writers from reusing the free pages. */
    g_autoptr(Transaction) writer = transaction_begin_write(database, error);
    if (!writer)
        return false;
    uint64_t oldest = mdb_txn_id(writer->handle) - 1, before, after;
    mdb_reader_list(database->environment, reader_note, &oldest);
    g_auto(FreeList) list = {0};
    if (!free_list_read(database, oldest, true, &list, error) ||
        !database_bytes_on_disk(database, &before, error))
        return false;

    progress->end = list.page_count * database->page_bytes;
    int64_t deadline_us = g_get_monotonic_time() + STEP_US;
    do {
        if (!hole_punch(database, &list, progress))
            return fail_errno(error, "cannot compact the store in %s", database->directory);
    } while (progress->offset < progress->end && g_get_monotonic_time() < deadline_us);
    if (!database_bytes_on_disk(database, &after, error))
        return false;
    progress->returned_bytes += before - MIN(before, after);
    return true;
}

/* LMDB does not say where its map lies, so it is looked up among the process's read-only shared
 * mappings. Dropping the pages of any such mapping changes nothing that it reads. */
void database_drop_resident_pages(Database *database)
{
    struct stat status;
    g_autofree char *maps = NULL;
    if (fstat(database->fd, &status) < 0 ||
        !g_file_get_contents("/proc/self/maps", &maps, NULL, NULL))
        return;

    g_autofree char *inode = g_strdup_printf(" %ju ", (uintmax_t)status.st_ino);
    for (char *rest = maps, *line; (line = strsep(&rest, "\n")) && *line;) {
        uintptr_t from = g_ascii_strtoull(line, &line, 16);
        uintptr_t to = g_ascii_strtoull(line + 1, &line, 16);
        if (g_str_has_prefix(line, " r--s ") && strstr(line, inode))
            madvise((void *)from, to - from, MADV_DONTNEED);
    }
}

/* Opening */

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

/* LMDB would take an empty data file for a new store. A reserve shows that the store is not new. */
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
        return STATUS_DAMAGED;
    if (writable)
        lock_file_allocate(database->directory);
    int status = mdb_env_create(&database->environment);
    MDB_env *environment = database->environment;
    status = status ?: signal_guard_install(environment, database->directory);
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

/* The meta pages are checked before LMDB sees them, unless LMDB has yet to make them. */
static bool files_open(Database *database, bool writable, GError **error)
{
    const char *directory = database->directory;
    bool is_new = data_file_is_empty(directory);
    if (writable && !is_new && !(database->metas = meta_pages_open(directory, error)))
        return false;
    if (!database_check(database, environment_open(database, writable), error))
        return false;
    if (!writable || !is_new)
        return true;
    g_autofree char *copy = g_build_filename(directory, COPY_FILE, NULL);
    unlink(copy); /* of a store that was here before */
    database->metas = meta_pages_open(directory, error);
    return database->metas != NULL;
}

/* While any process has the store open, LMDB takes the latest commit's number from lock.mdb. */
static bool writer_check(const Transaction *writer, GError **error)
{
    const Database *database = writer->database;
    return mdb_txn_id(writer->handle) == meta_pages_latest(database->metas).commit + 1 ||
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
        database->garbled = !database_check_structure(
            database, meta_pages_needs_whole_check(database->metas), NULL);
    }
    return g_steal_pointer(&database);
}

void database_free(Database *database)
{
    if (database->environment)
        mdb_env_close(database->environment);
    g_clear_pointer(&database->metas, meta_pages_free);
    g_clear_pointer(&database->reserve, reserve_free);
    g_free(database->directory);
    g_free(database);
}
