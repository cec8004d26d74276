/* What is left of a snapshot's policy once its VM has lost a rule or a binding. */
#include "cow-store/base/id.h"
#include "engine/network/past-revocations.h"
#include "snapshot/content.h"
#include "tests/unit/cow-store/fixture.h"

#define VM "11111111111111111111111111111111"
#define OTHER_VM "22222222222222222222222222222222"

static Catalog *catalog_reopen(Fixture *fixture, Catalog *catalog)
{
    if (catalog)
        catalog_free(catalog);
    fixture_reopen(fixture);
    assert_ok((catalog = catalog_open(fixture->store, &error)));
    return catalog;
}

/* Commits the VM `vm_id` or, given a `name`, a snapshot of it. It has up to one rule and binding.
 */
static void commit(Catalog *catalog, char *vm_id, char *name, uint32_t revision, char *rule,
                   char *binding)
{
    Record__Policy policy = RECORD__POLICY__INIT;
    policy.allow = &rule;
    policy.n_allow = rule != NULL;
    policy.secrets = &binding;
    policy.n_secrets = binding != NULL;
    policy.revision = revision;
    ContentDraft content;
    Record__Snapshot snapshot = RECORD__SNAPSHOT__INIT;
    Record__Vm vm = RECORD__VM__INIT;
    Record__Profile profile = RECORD__PROFILE__INIT;
    Record__Boot boot = RECORD__BOOT__INIT;
    vm.content = snapshot.content =
        content_to_record(&(Content){.disk = tree_empty(MIB)}, &content);
    boot.kernel = boot.initramfs = vm.content->disk;
    profile.boot = &boot;
    vm.profile = snapshot.profile = &profile;
    vm.policy = snapshot.policy = &policy;
    snapshot.vm_id = vm_id;

    g_autofree char *id = id_generate();
    Record__Entry entry = RECORD__ENTRY__INIT;
    entry.id = name ? id : vm_id;
    entry.name = name ?: vm_id;
    entry.created_unix_us = g_get_real_time();
    entry.kind_case = name ? RECORD__ENTRY__KIND_SNAPSHOT : RECORD__ENTRY__KIND_VM;
    if (name)
        entry.snapshot = &snapshot;
    else
        entry.vm = &vm;
    g_autoptr(Entry) committed = NULL;
    assert_ok((committed = catalog_commit_one(catalog, &entry, NULL, &error)));
}

static void assert_policy(const Record__Policy *policy, const char *rule, const char *binding)
{
    g_assert_cmpstr(policy->n_allow ? policy->allow[0] : NULL, ==, rule);
    g_assert_cmpstr(policy->n_secrets ? policy->secrets[0] : NULL, ==, binding);
}

static void assert_has(Catalog *catalog, const char *name, const char *rule, const char *binding)
{
    g_autoptr(Entry) entry = catalog_resolve(catalog, name, KIND_SNAPSHOT, NULL);
    assert_policy(entry->snapshot->policy, rule, binding);
}

static void test_only_older_snapshots_of_that_vm_lose_it(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autoptr(Catalog) catalog = catalog_reopen(fixture, NULL);
    commit(catalog, VM, NULL, 1, "a.test", "KEY@a.test");
    commit(catalog, VM, "older", 1, "a.test", "KEY@a.test");
    commit(catalog, OTHER_VM, "foreign", 1, "a.test", "KEY@a.test");
    g_autoptr(Entry) read_before = catalog_resolve(catalog, "older", KIND_SNAPSHOT, NULL);

    commit(catalog, VM, NULL, 2, "a.test", NULL);
    commit(catalog, VM, NULL, 3, "a.test", "KEY@a.test");
    commit(catalog, VM, "overtaken", 1, "a.test", "KEY@a.test");
    commit(catalog, VM, "newer", 3, "a.test", "KEY@a.test");

    g_autofree Record__Policy *current = catalog_current_policy(catalog, read_before);
    assert_policy(current, "a.test", NULL);
    g_clear_pointer(&read_before, entry_unref);
    assert_ok(catalog_remove(catalog, VM, &error));
    catalog = catalog_reopen(fixture, catalog);
    assert_has(catalog, "older", "a.test", NULL);
    assert_has(catalog, "overtaken", "a.test", NULL);
    assert_has(catalog, "newer", "a.test", "KEY@a.test");
    assert_has(catalog, "foreign", "a.test", "KEY@a.test");
}

static void test_snapshots_without_a_revision_follow_the_audit_record(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autoptr(Catalog) catalog = catalog_reopen(fixture, NULL);
    g_autofree char *folder = fixture_path(fixture, "audit");
    Audit *audit = audit_open(folder, g_main_context_default(), NULL);
    Trail *removed = audit_trail(audit, VM, "removed", NULL, NULL);
    commit(catalog, VM, "older", 0, "a.test", "KEY@a.test");
    trail_note_lifecycle(removed, "policy_changed", "--allow a.test.too --secret KEY@a.test");
    trail_note_lifecycle(removed, "policy_changed", "--allow a.test --secret KEY@a.test");
    commit(catalog, VM, "newer", 0, "a.test", "KEY@a.test");
    commit(catalog, OTHER_VM, "unrecorded", 0, "a.test", "KEY@a.test");
    commit(catalog, OTHER_VM, NULL, 0, "a.test", NULL);

    past_revocations_apply(catalog, audit);

    trail_unref(removed);
    audit_close(audit);
    catalog = catalog_reopen(fixture, catalog);
    assert_has(catalog, "older", NULL, "KEY@a.test");
    assert_has(catalog, "newer", "a.test", "KEY@a.test");
    assert_has(catalog, "unrecorded", "a.test", NULL);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/revocations/only-older-snapshots-of-that-vm-lose-it",
                    test_only_older_snapshots_of_that_vm_lose_it);
    g_test_add_func("/revocations/snapshots-without-a-revision-follow-the-audit-record",
                    test_snapshots_without_a_revision_follow_the_audit_record);
    return g_test_run();
}
