/* What the files that call LMDB share. */
#pragma once

#include "cow-store/store/database.h"
#include "cow-store/store/head.h"
#include "cow-store/store/reserve.h"

#define DATA_FILE "data.mdb"

/* Resizing would unmap the file under live readers, so the map has its final size from the start.
 * It takes only address space, of which ThreadSanitizer leaves little. */
#ifdef __SANITIZE_THREAD__
#define MAP_BYTES (UINT64_C(1) << 32)
#else
#define MAP_BYTES (UINT64_C(1) << 40)
#endif

enum {
    META_PAGES = 2 /* at the start of the data file */
};

struct Database {
    char *directory;
    MDB_env *environment;
    int fd;            /* of the data file; the environment's */
    size_t page_bytes; /* of LMDB's pages */
    MDB_dbi tables[TABLE_COUNT];
    Head *head;       /* NULL in a reader */
    Reserve *reserve; /* NULL in a reader */
    bool garbled;     /* in what every commit writes to, so that none is tried */
};

struct Transaction {
    Database *database;
    MDB_txn *handle;
    bool writes;
    MDB_cursor *cursors[TABLE_COUNT];
};

bool database_check(const Database *database, int status, GError **error);

/* The others use database_write(). */
Transaction *transaction_begin_write(Database *database, GError **error);
bool transaction_commit(Transaction *transaction, GError **error);

/* Opens a table, whose handle is valid once the transaction has been committed. */
int transaction_open_table(Transaction *transaction, const char *name, unsigned flags,
                           MDB_dbi *table);
