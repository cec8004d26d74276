/* LMDB never shrinks its file, and a copy of it would need room and be lost on the disk server,
 * which keeps the original open. So space is given back by punching holes where LMDB would be free
 * to write. No reader looks there, and neither does LMDB after a crash. */
#include "cow-store/store/free-space.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/scope.h"
#include "cow-store/store/database-private.h"
#include "cow-store/store/structure.h"
#include "cow-store/store/trap.h"

enum {
    MAX_HOLE_BYTES = 8 << 20,
    STEP_US = 5000, /* how long a hole takes is up to the file system, so steps go by the clock */
};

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

/* The commit after next overwrites the meta page, so it is trusted only if there has been none. */
static bool free_list_begin(Database *database, FreeList *list, GError **error)
{
    list->transaction = transaction_begin_read(database, error);
    while (list->transaction) {
        if (!structure_read_meta(list->transaction, &list->meta))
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
    return database_check(database, head_restore(database->head), error) &&
           free_list_read(database, UINT64_MAX, true, &list, error) &&
           (structure_is_sound(list.transaction, &list.meta, list.bits, whole) ||
            database_check(database, STATUS_TRAPPED, error));
}

static bool commit_count(Transaction *transaction, void *data, GError **error)
{
    uint64_t count;
    int status = transaction_get_counter(transaction, "ripenings", &count);
    status = status ?: transaction_set_counter(transaction, "ripenings", count + 1);
    return transaction_check(transaction, status, error);
}

/* LMDB keeps the pages of the commit before the latest. */
bool free_space_ripen(Database *database, GError **error)
{
    return database_write(database, SPEND_RESERVE, commit_count, NULL, error);
}

/* A line is a process, a thread and a commit; or it is a heading, or about an idle reader. */
static int reader_note(const char *line, void *data)
{
    uint64_t *oldest = data;
    const char *last_word = strrchr(line, ' ');
    if (last_word && g_ascii_isdigit(last_word[1]))
        *oldest = MIN(*oldest, g_ascii_strtoull(last_word + 1, NULL, 10));
    return 0;
}

/* Punches the next run of free pages that has data. */
static bool hole_punch(const Database *database, const FreeList *list, Punching *punching)
{
    off_t data = lseek(database->fd, (off_t)punching->offset, SEEK_DATA);
    if (data < 0 && errno != ENXIO)
        return false;
    uint64_t first = data < 0 ? list->page_count : (uint64_t)data / database->page_bytes;
    while (first < list->page_count && !page_is_free(list, first))
        first++;
    uint64_t end = first, limit = first + MAX_HOLE_BYTES / database->page_bytes;
    while (end < MIN(limit, list->page_count) && page_is_free(list, end))
        end++;
    uint64_t size = (end - first) * database->page_bytes;
    punching->offset = MIN(end * database->page_bytes, punching->end);
    return size == 0 || (fault_check("compact.punch", NULL) &&
                         fallocate(database->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                   (off_t)(first * database->page_bytes), (off_t)size) == 0);
}

bool free_space_punch(Database *database, Punching *punching, GError **error)
{
    /* It is never committed, but keeps others from taking the pages. */
    g_autoptr(Transaction) writer = transaction_begin_write(database, error);
    if (!writer)
        return false;
    uint64_t oldest = mdb_txn_id(writer->handle) - 1, before, after;
    mdb_reader_list(database->environment, reader_note, &oldest);
    g_auto(FreeList) list = {0};
    if (!free_list_read(database, oldest, true, &list, error) ||
        !database_bytes_on_disk(database, &before, error))
        return false;

    punching->end = list.page_count * database->page_bytes;
    int64_t deadline_us = g_get_monotonic_time() + STEP_US;
    do {
        if (!hole_punch(database, &list, punching))
            return fail_errno(error, "cannot compact the store in %s", database->directory);
    } while (punching->offset < punching->end && g_get_monotonic_time() < deadline_us);
    if (!database_bytes_on_disk(database, &after, error))
        return false;
    punching->returned_bytes += before - MIN(before, after);
    return true;
}
