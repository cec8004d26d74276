/* Entries and disks in a fixture's store, as an engine would keep them. Failures abort the test. */
#pragma once

#include "cow-store/disk/disk.h"
#include "snapshot/content.h"
#include "snapshot/inventory.h"
#include "tests/unit/cow-store/fixture.h"

typedef struct {
    Fixture *fixture;
    char *disks;
    Catalog *catalog;
} Household;

Household household_open(Fixture *fixture);
void household_close(Household *household);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Household, household_close)

/* As a new engine would. Pins on the old store count for nothing. */
void household_reopen(Household *household);

/* `ingest` may be NULL. */
Entry *household_add_snapshot(Household *household, const char *name, const Content *content,
                              Ingest *ingest);

/* In a new folder. */
Disk *household_add_disk(Household *household, const Tree *base);

/* A stopped one. */
Entry *household_add_vm(Household *household, const char *name, const Disk *disk);

Collected household_collect(Household *household);
Findings *household_check(Household *household);
void assert_household_sound(Household *household);
