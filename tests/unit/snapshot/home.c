#include "tests/unit/snapshot/home.h"

#include "cow-store/base/file.h"
#include "cow-store/base/id.h"
#include "tests/unit/cow-store/server.h"

Home home_open(Fixture *fixture)
{
    Home home = {fixture, fixture_path(fixture, "disks"), NULL};
    assert_ok(directory_make(home.disks, 0700, &error));
    assert_ok(home.catalog = catalog_open(fixture->store, &error));
    return home;
}

void home_close(Home *home)
{
    catalog_free(home->catalog);
    g_free(home->disks);
}

void home_reopen(Home *home)
{
    home_close(home);
    fixture_reopen(home->fixture);
    *home = home_open(home->fixture);
}

/* Gives the draft an id, a name and, at `*slot`, a profile. */
static Entry *draft_commit(Home *home, Record__Entry draft, const char *name,
                           Record__Profile **slot, Ingest *ingest)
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

    *slot = &profile;
    Entry *entry;
    assert_ok(entry = catalog_commit_one(home->catalog, &draft, ingest, &error));
    *slot = NULL;
    return entry;
}

Entry *home_add_snapshot(Home *home, const char *name, const Content *content, Ingest *ingest)
{
    Record__Snapshot snapshot = RECORD__SNAPSHOT__INIT;
    ContentDraft room;
    snapshot.content = content_to_record(content, &room);
    Record__Entry draft = RECORD__ENTRY__INIT;
    draft.kind_case = RECORD__ENTRY__KIND_SNAPSHOT;
    draft.snapshot = &snapshot;
    return draft_commit(home, draft, name, &snapshot.profile, ingest);
}

Disk *home_add_disk(Home *home, const Tree *base)
{
    g_autofree char *id = id_generate();
    g_autofree char *directory = g_build_filename(home->disks, id, NULL);
    Disk *disk;
    assert_ok(disk = disk_create(directory, base, &error));
    return disk;
}

Entry *home_add_vm(Home *home, const char *name, const Disk *disk)
{
    Record__Vm vm = RECORD__VM__INIT;
    vm.state = RECORD__STATE__STATE_STOPPED;
    g_autofree char *disk_id = vm.disk_id = g_path_get_basename(disk_directory(disk));
    Record__Entry draft = RECORD__ENTRY__INIT;
    draft.kind_case = RECORD__ENTRY__KIND_VM;
    draft.vm = &vm;
    return draft_commit(home, draft, name, &vm.profile, NULL);
}

Collected home_collect(Home *home)
{
    Collected collected;
    assert_ok(inventory_collect(home->catalog, home->disks, NULL, &collected, &error));
    return collected;
}

Findings *home_check(Home *home)
{
    Findings *findings;
    assert_ok(findings = inventory_check(home->catalog, home->disks, NULL, NULL, &error));
    return findings;
}

void assert_home_sound(Home *home)
{
    g_autoptr(Findings) findings = home_check(home);
    g_assert_true(findings_are_clean(findings));
}
