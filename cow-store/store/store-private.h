/* What the files of the store share. */
#pragma once

#include <pthread.h>

#include "cow-store/store/database.h"
#include "cow-store/store/frame-cache.h"
#include "cow-store/store/ingest.h"
#include "cow-store/store/ledger.h"

struct Store {
    char *directory;
    int lock_fd; /* the folder, locked; -1 in a reader */
    Database *database;
    FrameCache *cache;
    Ledger *ledger;
    _Atomic uint64_t quota_bytes;
    pthread_mutex_t survey_mutex; /* held for as long as a Survey exists */
};

/* Commits what `ingest` holds, and what `also` writes, in one transaction. */
bool ingest_commit(Ingest *ingest, WriteFunc also, void *data, GError **error);
