/* Every entry of a home, with its name and its place in the lineage. Any thread may call. Only
 * opening, committing and removing block: the rest is answered from memory. Entries and arrays that
 * are returned belong to the caller. An Entry pins its trees for as long as anybody holds it, also
 * after it has been changed or removed. */
#pragma once

#include "cow-store/store/ingest.h"
#include "snapshot/entry.h"
#include "snapshot/revocation.h"

enum {
    /* So that a mistyped name is unlikely to mean something by accident. */
    MIN_ID_PREFIX_LENGTH = 4,
};

typedef struct Catalog Catalog;

/* A damaged record is left in the store and counted, so that the others stay in reach. */
Catalog *catalog_open(Store *store, GError **error);
void catalog_free(Catalog *catalog);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Catalog, catalog_free)

Store *catalog_store(const Catalog *catalog);

/* Reads the checksums of all records again, which blocks. A damaged record that the catalog still
 * has in memory is written anew, and counted. */
bool catalog_check_records(Catalog *catalog, size_t *restored_count, GError **error);

size_t catalog_damaged_count(Catalog *catalog);

/* The ids of the damaged records, made printable where the damage is in the id. Free with
 * g_strfreev(). */
GStrv catalog_list_damaged(Catalog *catalog);

/* Gives up one of those records for good. Fails with TINE_ERROR_NOT_FOUND for any other `id`. */
bool catalog_remove_damaged(Catalog *catalog, const char *id, GError **error);

/* NULL if there is none. */
Entry *catalog_get(Catalog *catalog, const char *id);

/* A snapshot's policy, less what has been revoked since `snapshot` was read or drafted. NULL for an
 * entry that is no snapshot or has none. It borrows from `snapshot`. Free with g_free(). */
Record__Policy *catalog_current_policy(Catalog *catalog, const Record__Entry *snapshot);

/* The one entry of `kinds` that a user's reference means. A name comes before an id's prefix. */
Entry *catalog_resolve(Catalog *catalog, const char *reference, Kind kinds, GError **error);

/* Oldest first. */
GPtrArray *catalog_list(Catalog *catalog, Kind kinds);

/* Names kept free for entries that are being made, so that a clash shows before any work is done.
 * Free the reservation after the commit, or instead of it. */
typedef struct NameReservation NameReservation;

/* Reserves `name`, or if that is NULL a fresh one that begins with `stem`. */
NameReservation *catalog_reserve_name(Catalog *catalog, Kind kind, const char *name,
                                      const char *stem, GError **error);

/* Reserves `count` names STEM-N, going on from the highest N in use. */
NameReservation *catalog_reserve_numbered_names(Catalog *catalog, Kind kind, const char *stem,
                                                size_t count, GError **error);

/* The reservation owns the name. */
char *name_reservation_get(const NameReservation *reservation, size_t index);
void name_reservation_free(NameReservation *reservation);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(NameReservation, name_reservation_free)

/* Makes the drafts, new or changed, and the pages of `ingest` durable in one transaction, and
 * returns them as entries. `ingest` may be NULL. A new draft's name must be reserved. A parent that
 * has been removed meanwhile is replaced by its own.
 *
 * What a VM's policy loses at a new revision, all its snapshots lose in the same transaction, and
 * so do those that were drafted before and are committed later. */
GPtrArray *catalog_commit(Catalog *catalog, const Record__Entry *const *drafts, size_t count,
                          Ingest *ingest, GError **error);

/* The same for a single draft. */
Entry *catalog_commit_one(Catalog *catalog, const Record__Entry *draft, Ingest *ingest,
                          GError **error);

/* Commits an image, whose name need not be reserved: another image of that name is removed in the
 * same transaction. */
Entry *catalog_commit_image(Catalog *catalog, const Record__Entry *draft, Ingest *ingest,
                            GError **error);

/* Gives a revision to each snapshot's policy that has none, and leaves it the clauses that `keeps`
 * accepts. That may read the catalog. If the commit fails, the change holds in memory. */
bool catalog_review_policies(Catalog *catalog, ClauseTest keeps, void *data, GError **error);

/* Its children become its parent's, in the same transaction. An image takes the snapshots of its
 * boots with it. */
bool catalog_remove(Catalog *catalog, const char *id, GError **error);

/* The same for many, in one transaction. Those that are gone already are passed over. */
bool catalog_remove_all(Catalog *catalog, const char *const *ids, size_t count, GError **error);
