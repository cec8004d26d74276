/* The store as a whole, by the entries and live disks that use it: collecting, checking and
 * measuring. `disks` is the folder that has a folder for each disk, named by its id.
 *
 * Calls block, and run beside everything else. Only one of them, or of store_compact(), runs at a
 * time; the wait for that can be cancelled. Progress is reported while no transaction is open, so
 * its callback may sleep. */
#pragma once

#include "cow-store/space/space.h"
#include "snapshot/catalog.h"

/* Frees what no pin, ingest or disk keeps (see pin.h). It fails with TINE_ERROR_DAMAGED, having
 * freed nothing, while a damaged record, tree node or disk hides what is in use. After any other
 * failure, what it freed until then stays free. */
bool inventory_collect(Catalog *catalog, const char *disks, Task *task, Collected *collected,
                       GError **error);

typedef struct {
    Entry *entry;
    char *problem; /* such as "pages of its memory are missing or damaged" */
} DamagedEntry;

typedef struct {
    StoreCheck store;
    size_t entry_count;
    GPtrArray *damaged_entries; /* oldest first */
    GArray *damaged_trees;      /* each Tree of theirs that lacks something */
    GStrv damaged_records;      /* as catalog_list_damaged() */
    size_t restored_records;    /* that were damaged, and have been written again from memory */
} Findings;

/* Reads and verifies everything, past the caches, and repairs what can be: see StoreCheck. Damage
 * is a finding, and no failure. `memories`, which may be NULL, maps a running VM's id to the Tree
 * of its memory image, on which its next snapshot builds. Keep those pinned. */
Findings *inventory_check(Catalog *catalog, const char *disks, GHashTable *memories, Task *task,
                          GError **error);
void findings_free(Findings *findings);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Findings, findings_free)

/* Whether there was no damage of any kind. */
bool findings_are_clean(const Findings *findings);

typedef struct {
    GPtrArray *entries; /* all of them, oldest first */
    Usage *usages;      /* of each of those */
    Usage total;        /* logical and exclusive bytes are sums; a stored byte counts once */
} UsageReport;

/* A VM with a live disk is charged for that disk's base and its entry in `memories`, but not for
 * overlays, which are outside the store. What is missing through damage counts as nothing. */
UsageReport *inventory_measure(Catalog *catalog, const char *disks, GHashTable *memories,
                               Task *task, GError **error);
void usage_report_free(UsageReport *report);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(UsageReport, usage_report_free)
