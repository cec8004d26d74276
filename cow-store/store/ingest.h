/* The way into the store for new pages, which the functions of tree.h feed. An ingest leaves out
 * what the store has, and compresses the rest on all cores. A large one commits as it goes; what
 * remains becomes durable, and readable through the Store, with records_commit().
 *
 * One thread at a time may use an Ingest; any number of them may run at once. Keep it until the
 * records that refer to its trees are committed. After a failure, it can only be freed. */
#pragma once

#include "cow-store/store/store.h"

typedef struct Ingest Ingest;

Ingest *ingest_new(Store *store);

/* Drops what was not committed. */
void ingest_free(Ingest *ingest);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Ingest, ingest_free)

/* What it adds to the store, in compressed frames and their index entries. The figure is complete
 * after ingest_finish() or records_commit(). */
uint64_t ingest_added_bytes(const Ingest *ingest);

/* Compresses what is left, without committing it. Only a caller that wants ingest_added_bytes()
 * inside a record needs this. */
bool ingest_finish(Ingest *ingest, GError **error);
