/* The store's LMDB environment, its tables and its transactions. Private to this folder. */
#pragma once

#include <lmdb.h>
#include <stdint.h>

#include "cow-store/base/error.h"

G_STATIC_ASSERT(G_BYTE_ORDER == G_LITTLE_ENDIAN);

typedef enum {
    TABLE_COUNTERS,
    TABLE_FRAMES,
    TABLE_INDEX,
    TABLE_RECORDS,
    TABLE_COUNT,
} Table;

typedef struct Database Database;

Database *database_open(const char *directory, bool writable, GError **error);
void database_free(Database *database);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Database, database_free)

bool database_bytes_in_use(Database *database, uint64_t *bytes, GError **error);

/* Keep transactions short: a reader stops freed space from being reused, and a writer makes all
 * other writers wait. Each stays on the thread that began it. */
typedef struct Transaction Transaction;

Transaction *transaction_begin_read(Database *database, GError **error);
Transaction *transaction_begin_write(Database *database, GError **error);

/* Durable on return. The transaction must still be freed. */
bool transaction_commit(Transaction *transaction, GError **error);

/* Abandons what was not committed. */
void transaction_free(Transaction *transaction);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Transaction, transaction_free)

/* These return LMDB's status. They use the transaction's one cursor on `table`. */
int transaction_get(Transaction *transaction, Table table, MDB_val *key, MDB_val *value,
                    MDB_cursor_op operation);
int transaction_put(Transaction *transaction, Table table, MDB_val *key, MDB_val *value,
                    unsigned flags);
int transaction_delete_current(Transaction *transaction, Table table);
int transaction_count_current(Transaction *transaction, Table table, size_t *count);

/* A counter that was never set is 0. */
int transaction_get_counter(Transaction *transaction, const char *name, uint64_t *value);
int transaction_set_counter(Transaction *transaction, const char *name, uint64_t value);

/* Turns a status other than MDB_SUCCESS into an error. */
bool transaction_check(const Transaction *transaction, int status, GError **error);
