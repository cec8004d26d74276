/* An ingest adds new pages to the store; the functions of tree.h feed it. It leaves out
 * what the store has, and compresses the rest on all cores. A large one commits as it goes; what
 * remains becomes durable, and readable through the Store, with records_commit().
 *
 * One thread at a time may use an Ingest; any number of them may run at once. Keep it until
 * something else keeps its trees: see pin.h. After a failure, it can only be freed. */
#pragma once

#include "cow-store/store/store.h"

typedef struct Ingest Ingest;

Ingest *ingest_new(Store *store);

/* Drops what was not committed. */
void ingest_free(Ingest *ingest);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Ingest, ingest_free)

/* What it has taken in that the store lacked, in compressed frames and their index entries. This
 * counts what is still to be committed, so the figure can go into a record of the same commit. */
uint64_t ingest_added_bytes(const Ingest *ingest);
