#include <fcntl.h>
#include <string.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "tests/unit/snapshot/home.h"

enum {
    PAGES = 16,
    BYTES = PAGES * PAGE_BYTES,
    OBJECTS = PAGES + 1,
};

static Tree put_random(Fixture *fixture)
{
    g_autofree uint8_t *data = random_bytes(BYTES);
    return fixture_put(fixture, data, BYTES);
}

static void add_snapshot(Home *home, const char *name, Tree disk)
{
    entry_unref(home_add_snapshot(home, name, &(Content){.disk = disk}, NULL));
}

static void remove_named(Home *home, const char *name)
{
    g_autoptr(Entry) entry = catalog_resolve(home->catalog, name, KIND_ANY, NULL);
    assert_ok(catalog_remove(home->catalog, entry->id, &error));
}

static void assert_collection_refused(Home *home, TineError code, const char *cause)
{
    g_autoptr(GError) error = NULL;
    Collected collected;
    g_assert_false(inventory_collect(home->catalog, home->disks, NULL, &collected, &error));
    g_assert_error(error, TINE_ERROR, (int)code);
    g_assert_nonnull(strstr(error->message, cause));
    g_assert_cmpuint(collected.freed_objects, ==, 0);
}

/* `names` are joined by spaces. */
static void assert_damaged_entries(Home *home, const char *names)
{
    g_autoptr(Findings) findings = home_check(home);
    g_autoptr(GString) found = g_string_new(NULL);
    for (size_t i = 0; i < findings->damaged_entries->len; i++)
        g_string_append_printf(found, "%s%s", i > 0 ? " " : "",
                               ((DamagedEntry *)findings->damaged_entries->pdata[i])->entry->name);
    g_assert_cmpstr(found->str, ==, names);
    g_assert_false(findings_are_clean(findings));
}

static void test_a_removed_entry_keeps_its_trees_while_it_is_held(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_auto(Home) home = home_open(fixture);
    Content content = {put_random(fixture), put_random(fixture), put_random(fixture),
                       put_random(fixture), false};
    Entry *held = home_add_snapshot(&home, "held", &content, NULL);
    assert_ok(catalog_remove_all(home.catalog, (const char *[]){"gone", held->id}, 2, &error));

    g_assert_cmpuint(home_collect(&home).freed_objects, ==, 0);
    entry_unref(held);
    g_assert_cmpuint(home_collect(&home).freed_objects, ==, 4 * OBJECTS);
}

static void test_a_disk_keeps_its_base_whether_named_or_not(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_auto(Home) home = home_open(fixture);
    Tree bases[] = {put_random(fixture), put_random(fixture)};
    g_autoptr(Disk) named = home_add_disk(&home, &bases[0]);
    g_autoptr(Disk) unnamed = home_add_disk(&home, &bases[1]);
    entry_unref(home_add_vm(&home, "vm", named));
    home_reopen(&home);

    g_assert_cmpuint(home_collect(&home).freed_objects, ==, 0);
    assert_ok(disk_delete(disk_directory(unnamed), &error));
    g_assert_cmpuint(home_collect(&home).freed_objects, ==, OBJECTS);

    g_autofree char *base = g_build_filename(disk_directory(named), "base", NULL);
    assert_ok(file_save(base, "garbage", 7, &error));
    assert_collection_refused(&home, TINE_ERROR_DAMAGED, "the disk of the VM 'vm'");
    assert_damaged_entries(&home, "vm");
}

static void test_a_check_names_those_that_a_damaged_page_is_in(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_auto(Home) home = home_open(fixture);
    g_autofree uint8_t *data = random_bytes(BYTES);
    Tree damaged = fixture_put(fixture, data, BYTES);
    Tree spared = fixture_put(fixture, data + PAGE_BYTES, BYTES - PAGE_BYTES);
    add_snapshot(&home, "first", damaged);
    add_snapshot(&home, "spared", spared);
    add_snapshot(&home, "second", damaged);
    g_autoptr(Disk) disk = home_add_disk(&home, &damaged);
    entry_unref(home_add_vm(&home, "vm", disk));
    fixture_damage(fixture, data, 32);
    home_reopen(&home);

    assert_damaged_entries(&home, "first second vm");
    home_collect(&home);
    assert_damaged_entries(&home, "first second vm");
    assert_tree_holds(fixture->store, &spared, data + PAGE_BYTES, BYTES - PAGE_BYTES);
}

static void test_a_damaged_record_stops_collection_until_it_is_given_up(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_auto(Home) home = home_open(fixture);
    g_autoptr(GPtrArray) entries = entry_array_new();
    for (int i = 0; i < 8; i++)
        g_ptr_array_add(entries, (void *)home_add_snapshot(
                                     &home, "one", &(Content){.disk = put_random(fixture)}, NULL));
    Entry *in_value = entries->pdata[0], *in_key = entries->pdata[1];
    g_autoptr(GString) key = g_string_append(g_string_new_len("entries", 8), in_key->id);
    fixture_damage(fixture, key->str, key->len);
    g_autoptr(GBytes) value = entry_serialize(in_value);
    fixture_damage(fixture, g_bytes_get_data(value, NULL), g_bytes_get_size(value));
    home_reopen(&home);

    g_autoptr(Findings) findings = home_check(&home);
    g_assert_cmpuint(findings->entry_count, ==, 6);
    g_assert_cmpuint(g_strv_length(findings->damaged_records), ==, 2);
    g_assert_true(g_strv_contains((const char *const *)findings->damaged_records, in_value->id));
    assert_fails(catalog_remove_damaged(home.catalog, ((Entry *)entries->pdata[2])->id, &error),
                 TINE_ERROR_NOT_FOUND);
    for (char **id = findings->damaged_records; *id; id++) {
        assert_collection_refused(&home, TINE_ERROR_DAMAGED, "a record is damaged");
        assert_ok(catalog_remove_damaged(home.catalog, *id, &error));
    }
    g_assert_cmpuint(home_collect(&home).freed_objects, ==, 2 * OBJECTS);
    assert_home_sound(&home);
}

static void test_a_record_that_is_still_in_memory_is_restored(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_auto(Home) home = home_open(fixture);
    add_snapshot(&home, "doomed-to-damage", put_random(fixture));
    g_autofree char *path = fixture_path(fixture, "store/data.mdb");
    size_t size;
    g_autofree char *content = file_load(path, &size, NULL);
    auto_fd int fd = open(path, O_WRONLY | O_CLOEXEC);
    g_assert_true(file_write_at(fd, "x", 1, (char *)memmem(content, size, "doomed", 6) - content));

    assert_collection_refused(&home, TINE_ERROR_DAMAGED, "a record is damaged");
    g_autoptr(Findings) findings = home_check(&home);
    g_assert_cmpuint(findings->restored_records, ==, 1);

    home_reopen(&home);
    assert_home_sound(&home);
    remove_named(&home, "doomed-to-damage");
}

static void test_a_record_of_a_later_release_stops_collection(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_auto(Home) home = home_open(fixture);
    g_autoptr(Entry) entry =
        home_add_snapshot(&home, "later", &(Content){.disk = tree_empty(MIB)}, NULL);
    Record__Entry draft = *entry;
    draft.base.n_unknown_fields = 1;
    draft.base.unknown_fields = &(ProtobufCMessageUnknownField){
        .tag = 999, .wire_type = PROTOBUF_C_WIRE_TYPE_VARINT, .len = 1, .data = (uint8_t[]){1}};
    entry_unref(catalog_commit_one(home.catalog, &draft, NULL, NULL));

    assert_collection_refused(&home, TINE_ERROR_UNSUPPORTED, "'later'");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/inventory/a-removed-entry-keeps-its-trees-while-it-is-held",
                    test_a_removed_entry_keeps_its_trees_while_it_is_held);
    g_test_add_func("/inventory/a-disk-keeps-its-base-whether-named-or-not",
                    test_a_disk_keeps_its_base_whether_named_or_not);
    g_test_add_func("/inventory/a-check-names-those-that-a-damaged-page-is-in",
                    test_a_check_names_those_that_a_damaged_page_is_in);
    g_test_add_func("/inventory/a-damaged-record-stops-collection-until-it-is-given-up",
                    test_a_damaged_record_stops_collection_until_it_is_given_up);
    g_test_add_func("/inventory/a-record-that-is-still-in-memory-is-restored",
                    test_a_record_that_is_still_in_memory_is_restored);
    g_test_add_func("/inventory/a-record-of-a-later-release-stops-collection",
                    test_a_record_of_a_later_release_stops_collection);
    return g_test_run();
}
