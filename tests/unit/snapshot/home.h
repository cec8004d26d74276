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
} Home;

Home home_open(Fixture *fixture);
void home_close(Home *home);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Home, home_close)

/* As a new engine would. Pins on the old store count for nothing. */
void home_reopen(Home *home);

/* `ingest` may be NULL. */
Entry *home_add_snapshot(Home *home, const char *name, const Content *content, Ingest *ingest);

/* In a new folder. */
Disk *home_add_disk(Home *home, const Tree *base);

/* A stopped one. */
Entry *home_add_vm(Home *home, const char *name, const Disk *disk);

Collected home_collect(Home *home);
Findings *home_check(Home *home);
void assert_home_sound(Home *home);
