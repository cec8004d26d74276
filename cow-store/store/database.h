/* The store's LMDB environment, its tables and its transactions. Private to the store. */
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
    TABLE_FREE, /* LMDB's own list of free pages, which only a reader can see */
    TABLE_COUNT,
} Table;

typedef struct Database Database;

Database *database_open(const char *directory, bool writable, GError **error);
void database_free(Database *database);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Database, database_free)

/* Takes back what it can of the reserve, and says whether that is now whole. */
bool database_refill_reserve(Database *database);

/* See store_share_reserve(). */
void database_share_reserve(Database *database);

/* Keep transactions short: a reader stops freed space from being reused, and a writer makes all
 * other writers wait. Each stays on the thread that began it. */
typedef struct Transaction Transaction;

Transaction *transaction_begin_read(Database *database, GError **error);
void transaction_free(Transaction *transaction);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Transaction, transaction_free)

typedef bool (*WriteFunc)(Transaction *transaction, void *data, GError **error);

/* What a write does on a full disk. */
typedef enum {
    KEEP_RESERVE,
    SPEND_RESERVE, /* for one that adds no content */
} Spending;

/* Commits what `write` does, durably. It may be called again after a failure, so it must leave its
 * input as it is. */
bool database_write(Database *database, Spending spending, WriteFunc write, void *data,
                    GError **error);

/* These return LMDB's status. They use the transaction's one cursor on `table`. What they give can
 * be read without a fault, except for a frame, of which most readers want only a part. */
int transaction_get(Transaction *transaction, Table table, MDB_val *key, MDB_val *value,
                    MDB_cursor_op operation);
int transaction_put(Transaction *transaction, Table table, MDB_val *key, MDB_val *value,
                    unsigned flags);
int transaction_delete_current(Transaction *transaction, Table table);
int transaction_count_current(Transaction *transaction, Table table, size_t *count);
int transaction_count_table(Transaction *transaction, Table table, size_t *count);

/* Whether a committed value can be deleted or replaced. LMDB frees whichever pages the bytes before
 * a large value name, and those may be damaged. */
bool transaction_can_free(const Transaction *transaction, const MDB_val *value);

/* A counter that was never set is 0. */
int transaction_get_counter(Transaction *transaction, const char *name, uint64_t *value);
int transaction_set_counter(Transaction *transaction, const char *name, uint64_t value);

/* Turns a status other than MDB_SUCCESS into an error. */
bool transaction_check(const Transaction *transaction, int status, GError **error);
