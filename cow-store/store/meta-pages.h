/* Which commit of the data file is the latest. LMDB goes by its two meta pages, which have no
 * checksum, and opens an older commit if they are damaged. A MetaPages keeps a trusted copy of
 * both, and restores the file from it. Private to this folder, and only the writer has one. Calls
 * block; any thread may call. */
#pragma once

#include <lmdb.h>

#include "cow-store/base/error.h"
#include "cow-store/store/lmdb-format.h"

#define COPY_FILE "last-commit"

typedef struct MetaPages MetaPages;

/* Call it before LMDB opens the data file, unless LMDB is to make that. It repairs the meta pages,
 * or else fails with TINE_ERROR_DAMAGED and changes nothing. */
MetaPages *meta_pages_open(const char *directory, GError **error);
void meta_pages_free(MetaPages *metas);

LmdbMeta meta_pages_latest(MetaPages *metas);

/* Whether the latest meta page may be wrong in a way that only all of LMDB's trees can show. */
bool meta_pages_needs_whole_check(const MetaPages *metas);

/* Undoes any change to the meta pages since the latest commit. Returns 0 or an errno. */
int meta_pages_restore(MetaPages *metas);

/* Commits a write transaction in a signal guard, and returns LMDB's status. */
int meta_pages_commit(MetaPages *metas, MDB_txn *transaction);
