/* The store's LMDB environment, its tables and its transactions. Private to cow-store. Calls block;
 * any thread may call. */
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

/* As store_bytes_in_use() and store_bytes_on_disk(). */
bool database_bytes_in_use(Database *database, uint64_t *bytes, GError **error);
bool database_bytes_on_disk(Database *database, uint64_t *bytes, GError **error);

/* Fails with TINE_ERROR_DAMAGED unless LMDB's trees are well formed, and have no page of the free
 * list. Unless `whole`, it passes over the frames and the index. */
bool database_check_structure(Database *database, bool whole, GError **error);

/* Makes an empty commit. LMDB keeps the pages of the commit before the latest, so only then can all
 * that has been freed so far be punched out, unless a reader still sees it. */
bool database_commit_nothing(Database *database, GError **error);

typedef struct {
    uint64_t offset, end; /* how far it has come through the file */
    uint64_t returned_bytes;
} PunchProgress;

/* Makes holes of some free pages from `offset` on. Writers wait meanwhile. Begin with all zeros,
 * and call again until `offset` is `end`. */
bool database_punch_holes(Database *database, PunchProgress *progress, GError **error);

/* Reading the whole store leaves all of it mapped in, where it counts as this process's memory and
 * is the last cache that the kernel reclaims. This hands it back to the page cache, without
 * disturbing readers. */
void database_drop_resident_pages(Database *database);

/* Keep transactions short: a reader stops freed space from being reused, and a writer makes all
 * other writers wait. Each stays on the thread that began it. */
typedef struct Transaction Transaction;

Transaction *transaction_begin_read(Database *database, GError **error);

/* For changes that are only tried out: freeing it drops them. To commit, use database_write(). */
Transaction *transaction_begin_write(Database *database, GError **error);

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
