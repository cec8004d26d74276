#include "cow-store/base/id.h"
#include "snapshot/catalog.h"
#include "snapshot/content.h"
#include "snapshot/label.h"
#include "snapshot/name.h"
#include "snapshot/profile.h"
#include "tests/unit/cow-store/fixture.h"

static Catalog *open_catalog(Fixture *fixture)
{
    Catalog *catalog;
    assert_ok((catalog = catalog_open(fixture->store, &error)));
    return catalog;
}

/* Commits a snapshot whose id begins with `id_start`. */
static Entry *add_snapshot(Catalog *catalog, const char *id_start, char *name, char *parent)
{
    Content content = {.disk = tree_empty(MIB)};
    ContentDraft draft;
    Record__Snapshot snapshot = RECORD__SNAPSHOT__INIT;
    snapshot.content = content_to_record(&content, &draft);
    Record__Boot boot = RECORD__BOOT__INIT;
    boot.kernel = boot.initramfs = snapshot.content->disk;
    Record__Profile profile = RECORD__PROFILE__INIT;
    profile.boot = &boot;
    snapshot.profile = &profile;

    g_autofree char *id = id_generate();
    for (size_t i = 0; id_start[i]; i++)
        id[i] = id_start[i];
    Record__Entry entry = RECORD__ENTRY__INIT;
    entry.id = id;
    entry.name = name;
    entry.parent = parent;
    entry.kind_case = RECORD__ENTRY__KIND_SNAPSHOT;
    entry.snapshot = &snapshot;
    Entry *committed;
    assert_ok((committed = catalog_commit_one(catalog, &entry, NULL, &error)));
    return committed;
}

static void assert_resolves(Catalog *catalog, const char *reference, Entry *expected)
{
    g_autoptr(Entry) found = NULL;
    assert_ok((found = catalog_resolve(catalog, reference, KIND_ANY, &error)));
    g_assert_cmpstr(found->id, ==, expected->id);
}

static void test_a_reference_means_one_entry_or_fails(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autoptr(Catalog) catalog = open_catalog(fixture);
    g_autoptr(Entry) first = add_snapshot(catalog, "abcd0", "first", "");
    g_autoptr(Entry) second = add_snapshot(catalog, "abcd1", "abcd0", "");
    g_autoptr(Entry) impostor = add_snapshot(catalog, "ffff", first->id, "");

    assert_resolves(catalog, "snapshot/first", first);
    assert_resolves(catalog, "abcd1", second);
    assert_resolves(catalog, "abcd0", second);
    assert_resolves(catalog, first->id, first);
    assert_fails(catalog_resolve(catalog, "abcd", KIND_ANY, &error), TINE_ERROR_INVALID);
    assert_fails(catalog_resolve(catalog, "fff", KIND_ANY, &error), TINE_ERROR_NOT_FOUND);
    assert_fails(catalog_resolve(catalog, "vm/first", KIND_ANY, &error), TINE_ERROR_NOT_FOUND);
    assert_fails(catalog_resolve(catalog, "vm/first", KIND_SNAPSHOT, &error), TINE_ERROR_INVALID);
}

static void test_a_reserved_name_is_taken_until_it_is_released(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autoptr(Catalog) catalog = open_catalog(fixture);

    NameReservation *reservation = catalog_reserve_name(catalog, KIND_VM, "web", NULL, NULL);
    assert_fails(catalog_reserve_name(catalog, KIND_VM, "web", NULL, &error), TINE_ERROR_EXISTS);
    g_autoptr(NameReservation) other_kind =
        catalog_reserve_name(catalog, KIND_SNAPSHOT, "web", NULL, NULL);
    name_reservation_free(reservation);
    g_autoptr(NameReservation) again = catalog_reserve_name(catalog, KIND_VM, "web", NULL, NULL);

    g_assert_nonnull(other_kind);
    g_assert_nonnull(again);
}

static void test_numbered_names_go_on_and_always_fit(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autoptr(Catalog) catalog = open_catalog(fixture);
    g_autofree char *longest = g_strnfill(63, 'x');

    g_autoptr(NameReservation) nine =
        catalog_reserve_numbered_names(catalog, KIND_VM, longest, 9, NULL);
    g_autoptr(NameReservation) next =
        catalog_reserve_numbered_names(catalog, KIND_VM, longest, 1, NULL);

    g_assert_true(g_str_has_suffix(name_reservation_get(next, 0), "x-10"));
    g_assert_cmpuint(strlen(name_reservation_get(next, 0)), ==, 63);
}

static void test_children_of_a_removed_snapshot_become_its_parents(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    Catalog *catalog = open_catalog(fixture);
    g_autoptr(Entry) root = add_snapshot(catalog, "", "root", "");
    g_autoptr(Entry) middle = add_snapshot(catalog, "", "middle", root->id);
    g_autoptr(Entry) leaf = add_snapshot(catalog, "", "leaf", middle->id);

    assert_ok(catalog_remove(catalog, middle->id, &error));
    g_autoptr(Entry) late = add_snapshot(catalog, "", "late", middle->id);
    catalog_free(catalog);
    fixture_reopen(fixture);

    g_autoptr(Catalog) reopened = open_catalog(fixture);
    g_autoptr(Entry) adopted = catalog_get(reopened, leaf->id);
    g_assert_null(catalog_get(reopened, middle->id));
    g_assert_cmpstr(adopted->parent, ==, root->id);
    g_assert_cmpstr(late->parent, ==, root->id);
}

/* Makes the snapshot that of a boot of `image`. */
static void mark_as_boot(Catalog *catalog, Entry *snapshot, Entry *image)
{
    Record__Snapshot record = *snapshot->snapshot;
    record.boot_key = "key";
    Record__Entry draft = *snapshot;
    draft.image_id = image->id;
    draft.snapshot = &record;
    g_autoptr(Entry) committed = NULL;
    assert_ok((committed = catalog_commit_one(catalog, &draft, NULL, &error)));
}

static Entry *add_image(Catalog *catalog, char *name, Entry *snapshot)
{
    Record__Image image = RECORD__IMAGE__INIT;
    image.boot = snapshot->snapshot->profile->boot;
    image.disk = snapshot->snapshot->content->disk;
    g_autofree char *id = id_generate();
    Record__Entry draft = RECORD__ENTRY__INIT;
    draft.id = id;
    draft.name = name;
    draft.kind_case = RECORD__ENTRY__KIND_IMAGE;
    draft.image = &image;
    Entry *committed;
    assert_ok((committed = catalog_commit_image(catalog, &draft, NULL, &error)));
    return committed;
}

static void test_an_image_that_goes_takes_only_its_own_boots(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autoptr(Catalog) catalog = open_catalog(fixture);
    g_autoptr(Entry) boot = add_snapshot(catalog, "", "app-boot", "");
    g_autoptr(Entry) other_boot = add_snapshot(catalog, "", "other-boot", "");
    g_autoptr(Entry) child = add_snapshot(catalog, "", "child", boot->id);
    g_autoptr(Entry) old = add_image(catalog, "app", boot);
    g_autoptr(Entry) other = add_image(catalog, "other", boot);
    mark_as_boot(catalog, boot, old);
    mark_as_boot(catalog, other_boot, other);

    g_autoptr(Entry) new = add_image(catalog, "app", boot);

    g_autoptr(Catalog) reopened = open_catalog(fixture);
    assert_resolves(reopened, "app", new);
    assert_resolves(reopened, "other-boot", other_boot);
    g_assert_null(catalog_get(reopened, old->id));
    g_assert_null(catalog_get(reopened, boot->id));
    g_autoptr(Entry) orphan = catalog_get(reopened, child->id);
    g_assert_cmpstr(orphan->parent, ==, "");

    assert_ok(catalog_remove(catalog, other->id, &error));
    g_assert_null(catalog_get(catalog, other_boot->id));
}

static void test_a_damaged_record_hides_no_other(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    Catalog *catalog = open_catalog(fixture);
    g_autoptr(Entry) sound = add_snapshot(catalog, "", "sound", "");
    g_autoptr(Entry) doomed = add_snapshot(catalog, "", "doomed-to-damage", "");
    catalog_free(catalog);

    fixture_damage(fixture, doomed->name, strlen(doomed->name));

    g_autoptr(Catalog) reopened = open_catalog(fixture);
    g_assert_cmpuint(catalog_damaged_count(reopened), ==, 1);
    assert_resolves(reopened, "sound", sound);
}

static void test_a_record_that_is_cut_short_is_refused(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autoptr(Catalog) catalog = open_catalog(fixture);
    g_autoptr(Entry) entry = add_snapshot(catalog, "", "whole", "");
    g_autoptr(GBytes) bytes = entry_serialize(entry);

    for (size_t size = 0; size < g_bytes_get_size(bytes); size++)
        assert_fails(entry_parse(g_bytes_get_data(bytes, NULL), size, &error), TINE_ERROR_DAMAGED);
}

static void test_added_labels_win_over_inherited_ones(void)
{
    g_autoptr(GHashTable) first = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) second = g_hash_table_new(g_str_hash, g_str_equal);
    g_hash_table_insert(first, "team", "red");
    g_hash_table_insert(first, "stage", "1");
    g_hash_table_insert(second, "stage", "2");
    g_autoptr(GPtrArray) own = labels_inherit(NULL, first);
    Record__Entry parent = {.labels = (Record__Label **)own->pdata, .n_labels = own->len};

    g_autoptr(GPtrArray) inherited = labels_inherit(&parent, second);

    Record__Entry child = {.labels = (Record__Label **)inherited->pdata,
                           .n_labels = inherited->len};
    g_assert_cmpuint(child.n_labels, ==, 2);
    g_assert_cmpstr(child.labels[1]->value, ==, "red");
    g_assert_true(labels_match(second, &child));
    g_assert_false(labels_match(first, &child));
}

static void test_a_profile_cannot_carry_an_argument_or_a_newer_version(void)
{
    const Record__Cpu valid = {
        .vendor = "GenuineIntel", .brand = "A (R)", .features = "fpu sse4.1"};
    Record__Cpu cpu = valid;
    Record__Profile profile = {
        .cpu = &cpu,
        .version = PROFILE_VERSION,
        .memory_bytes = GIB,
        .cpus = 1,
        .disk_bytes = GIB,
        .accelerator = RECORD__ACCELERATOR__ACCELERATOR_TCG,
        .machine_type = "pc-i440fx-7.2",
        .cpu_model = "Westmere",
    };
    assert_ok(profile_check(&profile, &error));

    char **texts[] = {&cpu.vendor, &cpu.brand, &cpu.features};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        *texts[i] = "a,x-force=on";
        assert_fails(profile_check(&profile, &error), TINE_ERROR_DAMAGED);
        cpu = valid;
    }
    profile.cpu = NULL;
    assert_fails(profile_check(&profile, &error), TINE_ERROR_DAMAGED);
    profile.cpu = &cpu;

    profile.machine_type = "pc,firmware=/etc/passwd";
    assert_fails(profile_check(&profile, &error), TINE_ERROR_DAMAGED);
    profile.version++;
    assert_fails(profile_check(&profile, &error), TINE_ERROR_UNSUPPORTED);
}

static void test_a_bad_name_is_shown_on_one_line(void)
{
    g_autoptr(GError) error = NULL;
    g_assert_false(name_check("a\n\033[31m\xff", &error));
    g_assert_true(g_str_has_prefix(error->message, "'a\\n\\x1b[31m\\xff' cannot be a name"));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/catalog/references", test_a_reference_means_one_entry_or_fails);
    g_test_add_func("/catalog/bad-name", test_a_bad_name_is_shown_on_one_line);
    g_test_add_func("/catalog/reservations", test_a_reserved_name_is_taken_until_it_is_released);
    g_test_add_func("/catalog/numbers", test_numbered_names_go_on_and_always_fit);
    g_test_add_func("/catalog/lineage", test_children_of_a_removed_snapshot_become_its_parents);
    g_test_add_func("/catalog/images", test_an_image_that_goes_takes_only_its_own_boots);
    g_test_add_func("/catalog/damage", test_a_damaged_record_hides_no_other);
    g_test_add_func("/entry/cut-short", test_a_record_that_is_cut_short_is_refused);
    g_test_add_func("/label/inherit", test_added_labels_win_over_inherited_ones);
    g_test_add_func("/profile/check", test_a_profile_cannot_carry_an_argument_or_a_newer_version);
    return g_test_run();
}
