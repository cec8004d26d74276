/* Each call that has LMDB go through the file's pages is made in a trap. */
#include <string.h>

#include "cow-store/base/file.h"
#include "cow-store/store/database-private.h"
#include "cow-store/store/trap.h"

enum {
    OVERFLOW_FLAG = 0x04
};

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
    int status = mdb_reader_check(database->environment, NULL) ?: head_restore(database->head);
    return database_check(database, status, error) ? transaction_begin(database, 0, error) : NULL;
}

static void cursors_close(Transaction *transaction)
{
    for (Table table = 0; table < TABLE_COUNT; table++)
        g_clear_pointer(&transaction->cursors[table], mdb_cursor_close);
}

bool transaction_commit(Transaction *transaction, GError **error)
{
    cursors_close(transaction);
    int status = transaction->writes ? head_commit(transaction->database->head, transaction->handle)
                                     : mdb_txn_commit(transaction->handle);
    if (status != STATUS_TRAPPED)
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
    int status = *call->cursor ? MDB_SUCCESS : trap_run(call_open_cursor, call);
    return status ?: trap_run(function, call);
}

int transaction_open_table(Transaction *transaction, const char *name, unsigned flags,
                           MDB_dbi *table)
{
    Call call = {.handle = transaction->handle, .name = name, .argument = flags};
    call.table = table;
    return trap_run(call_open_table, &call);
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
    bool readable = trap_probe(key->mv_data, key->mv_size) &&
                    (table == TABLE_FRAMES || trap_probe(value->mv_data, value->mv_size));
    return readable ? MDB_SUCCESS : STATUS_TRAPPED;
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
    if (!trap_probe(start, sizeof header))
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
