/* What the files of this folder share. */
#pragma once

#include "cow-store/store/database.h"
#include "cow-store/store/frame-cache.h"
#include "cow-store/store/ingest.h"
#include "cow-store/store/ledger.h"

struct Store {
    int lock_fd; /* the folder, locked; -1 in a reader */
    Database *database;
    FrameCache *cache;
    Ledger *ledger;
};

/* Waits for what `ingest` is committing by itself. Call it before a write transaction begins. */
bool ingest_wait(Ingest *ingest, GError **error);

/* Commits `transaction` together with the frames that `ingest` holds. */
bool ingest_commit(Ingest *ingest, Transaction *transaction, GError **error);
