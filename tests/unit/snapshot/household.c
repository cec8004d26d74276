#include "tests/unit/snapshot/household.h"

#include "cow-store/base/file.h"
#include "cow-store/base/id.h"

Household household_open(Fixture *fixture)
{
    Household household = {fixture, fixture_path(fixture, "disks"), NULL};
    assert_ok(directory_make(household.disks, 0700, &error));
    assert_ok(household.catalog = catalog_open(fixture->store, &error));
    return household;
}

void household_close(Household *household)
{
    catalog_free(household->catalog);
    g_free(household->disks);
}

void household_reopen(Household *household)
{
    household_close(household);
    fixture_reopen(household->fixture);
    *household = household_open(household->fixture);
}

/* Gives the draft an id, a name and, at `*home`, a profile. */
static Entry *draft_commit(Household *household, Record__Entry draft, const char *name,
                           Record__Profile **home, Ingest *ingest)
{
    Tree empty = tree_empty(0);
    Record__Tree nothing = tree_to_record(&empty);
    Record__Boot boot = RECORD__BOOT__INIT;
    boot.kernel = boot.initramfs = &nothing;
    Record__Profile profile = RECORD__PROFILE__INIT;
    profile.boot = &boot;
    g_autofree char *id = draft.id = id_generate();
    draft.name = (char *)name;
    draft.created_unix_us = g_get_monotonic_time();

    *home = &profile;
    Entry *entry;
    assert_ok(entry = catalog_commit_one(household->catalog, &draft, ingest, &error));
    *home = NULL;
    return entry;
}

Entry *household_add_snapshot(Household *household, const char *name, const Content *content,
                              Ingest *ingest)
{
    Record__Snapshot snapshot = RECORD__SNAPSHOT__INIT;
    ContentDraft room;
    snapshot.content = content_to_record(content, &room);
    Record__Entry draft = RECORD__ENTRY__INIT;
    draft.kind_case = RECORD__ENTRY__KIND_SNAPSHOT;
    draft.snapshot = &snapshot;
    return draft_commit(household, draft, name, &snapshot.profile, ingest);
}

Disk *household_add_disk(Household *household, const Tree *base)
{
    g_autofree char *id = id_generate();
    g_autofree char *directory = g_build_filename(household->disks, id, NULL);
    Disk *disk;
    assert_ok(disk = disk_create(directory, base, &error));
    return disk;
}

Entry *household_add_vm(Household *household, const char *name, const Disk *disk)
{
    Record__Vm vm = RECORD__VM__INIT;
    vm.state = RECORD__STATE__STATE_STOPPED;
    g_autofree char *disk_id = vm.disk_id = g_path_get_basename(disk_directory(disk));
    Record__Entry draft = RECORD__ENTRY__INIT;
    draft.kind_case = RECORD__ENTRY__KIND_VM;
    draft.vm = &vm;
    return draft_commit(household, draft, name, &vm.profile, NULL);
}

Collected household_collect(Household *household)
{
    Collected collected;
    assert_ok(inventory_collect(household->catalog, household->disks, NULL, &collected, &error));
    return collected;
}

Findings *household_check(Household *household)
{
    Findings *findings;
    assert_ok(findings = inventory_check(household->catalog, household->disks, NULL, NULL, &error));
    return findings;
}

void assert_household_sound(Household *household)
{
    g_autoptr(Findings) findings = household_check(household);
    g_assert_true(findings_are_clean(findings));
}
