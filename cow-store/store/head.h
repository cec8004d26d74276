/* Which commit of the data file is the latest. LMDB goes by its two meta pages, which have no
 * checksum, and opens an older commit if they are damaged. A Head has them say what is true.
 * Private to this folder, and only the writer has one. Any thread may call. */
#pragma once

#include "cow-store/store/structure.h"

#define COPY_FILE "last-commit"

typedef struct Head Head;

/* Call it before LMDB opens the data file, unless LMDB is to make that. It mends the meta pages, or
 * else fails with TINE_ERROR_DAMAGED and changes nothing. */
Head *head_open(const char *directory, GError **error);
void head_free(Head *head);

LmdbMeta head_latest(Head *head);

/* Whether the latest meta page may be wrong in a way that only all of LMDB's trees can show. */
bool head_needs_whole_check(const Head *head);

/* Mends whatever has happened to the meta pages since the latest commit. Returns 0 or an errno. */
int head_restore(Head *head);

/* Commits a write transaction in a trap, and returns LMDB's status. */
int head_commit(Head *head, MDB_txn *transaction);
