/* What the files of the catalog share. */
#pragma once

#include <pthread.h>

#include "cow-store/store/records.h"
#include "snapshot/catalog.h"

#define CATALOG_TABLE "entries"

struct Catalog {
    Store *store;

    pthread_mutex_t write_lock;
    GHashTable *heirs; /* the id of a snapshot removed of late -> its parent's */

    /* `entries` and `damaged` change under both locks, so either allows reading. */
    pthread_mutex_t lock;
    GHashTable *entries; /* id -> Entry */
    GPtrArray *damaged;  /* as records_list_damaged() names them */
    GPtrArray *claims;
    /* Since it was opened, for snapshots that were read or drafted before. Locked as `entries`. */
    Revocations *revocations;
};

typedef bool (*EntryTest)(Entry *entry, const char *text);

bool entry_has_name(Entry *entry, const char *text);

/* With a lock held. Without a test, every entry of `kinds`. */
GPtrArray *catalog_select(Catalog *catalog, Kind kinds, EntryTest test, const char *text);

/* With both locks held. Takes in a new entry, which is committed. */
void catalog_remember(Catalog *catalog, Entry *entry);

/* Reads the checksums of all records again. A damaged one that the catalog still has in memory is
 * written anew, and counted. */
bool catalog_check_records(Catalog *catalog, size_t *restored_count, GError **error);
