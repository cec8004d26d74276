#include <fcntl.h>
#include <string.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "cow-store/store/index.h"
#include "cow-store/store/repair.h"
#include "tests/unit/cow-store/space.h"

enum {
    BYTES = 40 * PAGE_BYTES,
};

/* Two trees that share nothing. Damage is done to the first. */
typedef struct {
    Fixture *fixture;
    uint8_t *data[2];
    Tree trees[2];
    PageId first_page;
} Pair;

static Pair pair_new(void)
{
    Pair pair = {.fixture = fixture_new()};
    for (int i = 0; i < 2; i++) {
        pair.data[i] = random_bytes(BYTES);
        pair.trees[i] = fixture_put(pair.fixture, pair.data[i], BYTES);
    }
    pair.first_page = page_id_of(pair.data[0], PAGE_BYTES);
    return pair;
}

static void pair_clear(Pair *pair)
{
    fixture_free(pair->fixture);
    g_free(pair->data[0]);
    g_free(pair->data[1]);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Pair, pair_clear)

static StoreCheck assert_damage(Pair *pair, TreeDamage expected)
{
    TreeDamage damages[2];
    StoreCheck check = fixture_check(pair->fixture, pair->trees, damages, 2);
    g_assert_cmpint(damages[0], ==, expected);
    g_assert_cmpint(damages[1], ==, TREE_DAMAGE_NONE);
    return check;
}

static void assert_ingest_restores(Pair *pair)
{
    fixture_put(pair->fixture, pair->data[0], BYTES);
    assert_tree_survives(pair->fixture, &pair->trees[0], pair->data[0]);
}

/* Overwrites the file, under the open store, `distance` bytes from where it has `bytes`. */
static void overwrite_near(Pair *pair, const void *bytes, size_t size, off_t distance,
                           const void *garbage, size_t garbage_size)
{
    g_autofree char *path = fixture_path(pair->fixture, "store/data.mdb");
    size_t length;
    g_autofree char *content = file_load(path, &length, NULL);
    const char *place = memmem(content, length, bytes, size);
    g_assert_nonnull(place);
    auto_fd int fd = open(path, O_WRONLY | O_CLOEXEC);
    g_assert_true(file_write_at(fd, garbage, garbage_size, place - content + distance));
}

/* The same, from the first id in the first frame. */
static void overwrite_near_ids(Pair *pair, off_t distance, const void *garbage, size_t size)
{
    struct {
        uint32_t object_bytes, count;
        PageId id;
    } start = {PAGE_BYTES, frame_capacity(PAGE_BYTES), pair->first_page};
    overwrite_near(pair, &start, sizeof start, (off_t)(2 * sizeof(uint32_t)) + distance, garbage,
                   size);
}

static void test_a_damaged_page_is_found_past_the_cache_and_stored_again(void)
{
    g_auto(Pair) pair = pair_new();
    assert_tree_holds(pair.fixture->store, &pair.trees[0], pair.data[0], BYTES);
    overwrite_near(&pair, pair.data[0], 32, 0, "garbage", 7);

    faults_arm("store.repair", "fail");
    g_assert_cmpuint(assert_damage(&pair, TREE_DAMAGE_PAGES).damaged_frames, ==, 1);
    g_assert_cmpuint(assert_damage(&pair, TREE_DAMAGE_PAGES).damaged_frames, ==, 1);
    g_assert_cmpuint(assert_damage(&pair, TREE_DAMAGE_PAGES).damaged_frames, ==, 0);

    g_autofree char *saved = fixture_path(pair.fixture, "store/damaged/frame-1");
    g_assert_true(g_file_test(saved, G_FILE_TEST_EXISTS));
    assert_ingest_restores(&pair);
}

static void test_a_frame_that_a_read_found_damaged_is_not_trusted(void)
{
    g_auto(Pair) pair = pair_new();
    fixture_damage(pair.fixture, pair.data[0], 32);
    assert_fails(tree_to_bytes(pair.fixture->store, &pair.trees[0], &error), TINE_ERROR_DAMAGED);
    assert_ingest_restores(&pair);
}

static void test_an_ingest_that_relied_on_a_damaged_frame_fails(void)
{
    g_auto(Pair) pair = pair_new();
    fixture_damage(pair.fixture, pair.data[0], 32);
    g_autoptr(Ingest) ingest = ingest_new(pair.fixture->store);
    assert_ok(tree_from_bytes(ingest, pair.data[0], BYTES, &(Tree){0}, &error));

    assert_damage(&pair, TREE_DAMAGE_PAGES);

    assert_fails(records_commit(pair.fixture->store, NULL, ingest, &error), TINE_ERROR_DAMAGED);
}

static void *repair_first_frame(void *store)
{
    assert_ok(frame_repair(store, 1, &error));
    return NULL;
}

/* The repair has committed, so other writers can, but it has not returned. */
static void test_such_an_ingest_cannot_commit_right_after_the_repair(void)
{
    g_auto(Pair) pair = pair_new();
    fixture_damage(pair.fixture, pair.data[0], 32);
    g_autoptr(Ingest) ingest = ingest_new(pair.fixture->store);
    assert_ok(tree_from_bytes(ingest, pair.data[0], BYTES, &(Tree){0}, &error));
    faults_arm("store.repaired", "wait");
    GThread *repair = g_thread_new("repair", repair_first_frame, pair.fixture->store);
    faults_await("store.repaired");

    assert_fails(records_commit(pair.fixture->store, NULL, ingest, &error), TINE_ERROR_DAMAGED);

    faults_release("store.repaired");
    g_thread_join(repair);
}

/* The frames of a dead tree hold the page, so that nothing else keeps them. */
static void assert_kept_and_restored(Pair *pair, uint64_t frames, uint64_t entries)
{
    Tree page = {pair->first_page, PAGE_BYTES};
    g_autoptr(Pin) pin = pin_new(pair->fixture->store, &page, 1);
    assert_fails(tree_to_bytes(pair->fixture->store, &page, &error), TINE_ERROR_DAMAGED);
    g_assert_cmpuint(fixture_collect(pair->fixture).freed_objects, >, 40);

    StoreCheck check = fixture_check(pair->fixture, NULL, NULL, 0);
    g_assert_cmpuint(check.damaged_frames, ==, frames);
    g_assert_cmpuint(check.mended_index_entries, ==, entries);
    assert_tree_survives(pair->fixture, &page, pair->data[0]);
}

static void test_a_page_whose_id_is_damaged_is_kept_and_restored(void)
{
    g_auto(Pair) pair = pair_new();
    overwrite_near_ids(&pair, 0, "garbage", 7);
    assert_kept_and_restored(&pair, 0, 0);
}

static void test_a_page_whose_index_entry_is_damaged_is_kept_and_restored(void)
{
    g_auto(Pair) pair = pair_new();
    IndexEntry entry = index_entry_for(&pair.first_page, 1, 0);
    fixture_damage(pair.fixture, &entry, sizeof entry.prefix + 1);
    assert_kept_and_restored(&pair, 0, 2);
}

static void test_a_damaged_node_stops_collection(void)
{
    g_auto(Pair) pair = pair_new();
    g_autofree uint8_t *garbage = random_bytes(BYTES);
    fixture_put(pair.fixture, garbage, BYTES);
    struct {
        PageId id;
        uint8_t zstd_magic[4];
    } root = {pair.trees[0].root, {0x28, 0xb5, 0x2f, 0xfd}};
    fixture_damage(pair.fixture, &root, sizeof root);
    Pin *damaged = pin_new(pair.fixture->store, &pair.trees[0], 1);
    g_autoptr(Pin) sound = pin_new(pair.fixture->store, &pair.trees[1], 1);
    uint64_t before = fixture_bytes_in_use(pair.fixture);

    assert_fails(fixture_try_collect(pair.fixture, NULL, NULL, &error), TINE_ERROR_DAMAGED);
    g_assert_cmpuint(fixture_bytes_in_use(pair.fixture), ==, before);
    assert_damage(&pair, TREE_DAMAGE_NODES);
    assert_fails(fixture_try_collect(pair.fixture, NULL, NULL, &error), TINE_ERROR_DAMAGED);

    pin_free(damaged);
    g_assert_cmpuint(fixture_collect(pair.fixture).freed_objects, >, 80);
    assert_tree_survives(pair.fixture, &pair.trees[1], pair.data[1]);
}

static void test_of_two_copies_the_sound_one_stays(void)
{
    g_auto(Pair) pair = pair_new();
    g_autofree uint8_t *data = random_bytes(PAGE_BYTES);
    Store *store = pair.fixture->store;
    Tree tree;
    Ingest *ingests[] = {ingest_new(store), ingest_new(store)};
    for (int i = 0; i < 2; i++)
        assert_ok(tree_from_bytes(ingests[i], data, PAGE_BYTES, &tree, &error));
    for (int i = 0; i < 2; i++) {
        assert_ok(records_commit(store, NULL, ingests[i], &error));
        ingest_free(ingests[i]);
    }
    overwrite_near(&pair, data, 32, 0, "garbage", 7);
    g_autoptr(Pin) pin = pin_new(store, &tree, 1);

    fixture_collect(pair.fixture);

    assert_tree_survives(pair.fixture, &tree, data);
}

/* LMDB would free the pages that the garbage names, which here are the whole file. */
static void test_a_frame_that_lmdb_cannot_free_is_retired(void)
{
    g_auto(Pair) pair = pair_new();
    const uint32_t garbage[] = {2, 0, 4 << 16, 100, 7, 7};
    overwrite_near_ids(&pair, -(off_t)sizeof garbage, garbage, sizeof garbage);

    g_assert_cmpuint(assert_damage(&pair, TREE_DAMAGE_PAGES).damaged_frames, ==, 1);
    assert_ok(store_compact(pair.fixture->store, NULL, &(uint64_t){0}, &error));

    assert_ingest_restores(&pair);
    assert_tree_survives(pair.fixture, &pair.trees[1], pair.data[1]);
}

/* Whether any damage showed. What is not said to be damaged must read. */
static bool damage_shows(Pair *pair, const char *content, size_t size)
{
    Fixture *fixture = pair->fixture;
    g_clear_pointer(&fixture->store, store_free);
    g_autofree char *path = fixture_path(fixture, "store/data.mdb");
    /* The last check may have made a commit, which `content` lacks. */
    g_autofree char *copy = fixture_path(fixture, "store/last-commit");
    assert_ok(file_save(path, content, size, &error) && path_remove(copy, &error));
    g_autoptr(GError) error = NULL;
    if (!(fixture->store = store_open(fixture->directory, &error))) {
        g_assert_error(error, TINE_ERROR, TINE_ERROR_DAMAGED);
        return true;
    }
    for (int i = 0; i < 2; i++)
        g_bytes_unref(tree_to_bytes(fixture->store, &pair->trees[i], NULL));
    TreeDamage damages[2];
    StoreCheck check = fixture_check(fixture, pair->trees, damages, 2);
    for (int i = 0; i < 2; i++)
        if (damages[i] == TREE_DAMAGE_NONE)
            assert_tree_holds(fixture->store, &pair->trees[i], pair->data[i], BYTES);
    return check.damaged_frames + check.mended_index_entries + check.unreadable_places > 0;
}

static void test_a_file_that_is_cut_short_or_garbled_is_an_error(void)
{
    g_auto(Pair) pair = pair_new();
    g_autofree char *path = fixture_path(pair.fixture, "store/data.mdb");
    size_t size;
    g_autofree char *content = file_load(path, &size, NULL);
    g_assert_false(damage_shows(&pair, content, size));

    for (size_t end = 0; end < size; end += 3 * PAGE_BYTES / 2)
        g_assert_true(damage_shows(&pair, content, end));
    g_assert_true(damage_shows(&pair, content, size - PAGE_BYTES));

    /* Zeros and noise, over whole pages and over all but LMDB's header. Free pages show nothing. */
    size_t shown = 0;
    for (size_t round = 0; round < 3 * size / PAGE_BYTES; round++) {
        g_autofree char *garbled = g_memdup2(content, size);
        g_autofree uint8_t *noise = round % 3 ? random_bytes(PAGE_BYTES) : g_malloc0(PAGE_BYTES);
        size_t spared = round % 3 == 2 ? 16 : 0;
        memcpy(garbled + round / 3 * PAGE_BYTES + spared, noise, PAGE_BYTES - spared);
        shown += damage_shows(&pair, garbled, size);
    }
    g_assert_cmpuint(shown, >=, 3 * 2 * BYTES / PAGE_BYTES);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/check/a-damaged-page-is-found-past-the-cache-and-stored-again",
                    test_a_damaged_page_is_found_past_the_cache_and_stored_again);
    g_test_add_func("/check/a-frame-that-a-read-found-damaged-is-not-trusted",
                    test_a_frame_that_a_read_found_damaged_is_not_trusted);
    g_test_add_func("/check/an-ingest-that-relied-on-a-damaged-frame-fails",
                    test_an_ingest_that_relied_on_a_damaged_frame_fails);
    g_test_add_func("/check/such-an-ingest-cannot-commit-right-after-the-repair",
                    test_such_an_ingest_cannot_commit_right_after_the_repair);
    g_test_add_func("/check/a-page-whose-id-is-damaged-is-kept-and-restored",
                    test_a_page_whose_id_is_damaged_is_kept_and_restored);
    g_test_add_func("/check/a-page-whose-index-entry-is-damaged-is-kept-and-restored",
                    test_a_page_whose_index_entry_is_damaged_is_kept_and_restored);
    g_test_add_func("/check/a-damaged-node-stops-collection", test_a_damaged_node_stops_collection);
    g_test_add_func("/check/of-two-copies-the-sound-one-stays",
                    test_of_two_copies_the_sound_one_stays);
    g_test_add_func("/check/a-frame-that-lmdb-cannot-free-is-retired",
                    test_a_frame_that_lmdb_cannot_free_is_retired);
    g_test_add_func("/check/a-file-that-is-cut-short-or-garbled-is-an-error",
                    test_a_file_that_is_cut_short_or_garbled_is_an_error);
    faults_begin();
    int status = g_test_run();
    faults_end();
    return status;
}
