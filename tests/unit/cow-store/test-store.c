#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/wait.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "cow-store/store/database.h"
#include "cow-store/store/index.h"
#include "cow-store/store/objects.h"
#include "tests/unit/cow-store/fixture.h"

static void test_a_page_is_named_by_its_sha256(void)
{
    g_autofree uint8_t *page = random_bytes(PAGE_BYTES);
    g_autofree char *expected = g_compute_checksum_for_data(G_CHECKSUM_SHA256, page, PAGE_BYTES);
    PageId id = page_id_of(page, PAGE_BYTES);
    g_autofree char *text = page_id_to_text(&id);
    g_assert_cmpstr(text, ==, expected);
}

static void test_an_unknown_format_is_refused_untouched(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_clear_pointer(&fixture->store, store_free);
    g_autofree char *format = fixture_path(fixture, "store/format");
    g_autofree char *lock = fixture_path(fixture, "store/lock.mdb");
    assert_ok(g_file_set_contents(format, "tine store 2\n", -1, &error));
    g_autofree char *reserve = fixture_path(fixture, "store/reserve");
    g_autofree char *data = fixture_path(fixture, "store/data.mdb");
    g_autofree char *copy = fixture_path(fixture, "store/last-commit");
    assert_ok(path_remove(lock, &error) && path_remove(reserve, &error) &&
              path_remove(copy, &error));
    assert_ok(g_file_set_contents(data, "of the future", -1, &error));

    assert_fails(store_open(fixture->directory, &error), TINE_ERROR_UNSUPPORTED);
    assert_fails(store_open_read_only(fixture->directory, &error), TINE_ERROR_UNSUPPORTED);
    g_auto(GStrv) names = directory_list(fixture->directory);
    g_assert_cmpuint(g_strv_length(names), ==, 2);
    g_autofree char *content = file_load(data, NULL, NULL);
    g_assert_cmpstr(content, ==, "of the future");

    assert_ok(path_remove(format, &error));
    assert_fails(store_open(fixture->directory, &error), TINE_ERROR_FILE_MISSING);
    g_assert_false(g_file_test(format, G_FILE_TEST_EXISTS));
}

static void test_there_is_one_writer(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    assert_fails(store_open(fixture->directory, &error), TINE_ERROR_WRONG_STATE);
}

static void test_no_descriptor_crosses_exec(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autofree char *listing = NULL;
    assert_ok(g_spawn_sync(NULL, (char *[]){"/bin/ls", "-l", "/proc/self/fd", NULL}, NULL,
                           G_SPAWN_LEAVE_DESCRIPTORS_OPEN, NULL, NULL, &listing, NULL, NULL,
                           &error));
    g_assert_nonnull(strstr(listing, "->"));
    g_assert_null(strstr(listing, fixture->home));
}

static void test_known_pages_add_nothing(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autofree uint8_t *data = random_bytes(MIB);
    uint64_t before, after;
    assert_ok(store_bytes_in_use(fixture->store, &before, &error));
    g_autoptr(Ingest) ingest = ingest_new(fixture->store);
    Tree tree;
    for (int round = 0; round < 4; round++) {
        assert_ok(tree_from_bytes(ingest, data, MIB, &tree, &error));
        if (round > 0)
            assert_ok(records_commit(fixture->store, NULL, ingest, &error));
    }
    assert_ok(store_bytes_in_use(fixture->store, &after, &error));
    g_assert_cmpuint(ingest_added_bytes(ingest), >, MIB);
    g_assert_cmpuint(ingest_added_bytes(ingest), <, after - before);
    g_assert_cmpuint(after - before, <, MIB + MIB / 8);
    g_assert_cmpuint(after, <=, fixture_file_bytes(fixture));
}

static void test_damage_is_never_returned(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autofree uint8_t *data = random_bytes(3 * PAGE_BYTES);
    Tree tree = fixture_put(fixture, data, 3 * PAGE_BYTES);
    PageId first = page_id_of(data, PAGE_BYTES), second = page_id_of(data + PAGE_BYTES, PAGE_BYTES);
    uint8_t page[PAGE_BYTES];

    fixture_damage(fixture, data, 32);
    assert_fails(store_read_pages(fixture->store, &first, 1, page, &error), TINE_ERROR_DAMAGED);
    assert_fails(tree_to_bytes(fixture->store, &tree, &error), TINE_ERROR_DAMAGED);
    assert_ok(store_read_pages(fixture->store, &second, 1, page, &error));

    const uint8_t zstd_magic[] = {0x28, 0xb5, 0x2f, 0xfd};
    fixture_damage(fixture, zstd_magic, sizeof zstd_magic);
    assert_fails(store_read_pages(fixture->store, &second, 1, page, &error), TINE_ERROR_DAMAGED);
    assert_fails(store_read_pages(fixture->store, &(PageId){{1}}, 1, page, &error),
                 TINE_ERROR_DAMAGED);
}

static void test_ids_with_one_prefix_stay_apart(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    PageId ids[] = {{{7, [31] = 1}}, {{7, [31] = 2}}, {{7, [31] = 3}}};
    uint8_t page[PAGE_BYTES] = {0};
    FrameObject objects[] = {{&ids[0], page}, {&ids[1], page}};
    g_autoptr(GPtrArray) frames = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    g_ptr_array_add(frames, frame_compress(objects, 2, PAGE_BYTES));
    g_autoptr(Transaction) transaction = NULL;
    assert_ok(transaction = transaction_begin_write(store_database(fixture->store), &error));
    assert_ok(index_add_frames(transaction, frames, &(uint64_t){0}, &error));

    for (size_t i = 0; i < G_N_ELEMENTS(ids); i++) {
        Location location;
        assert_ok(index_find(transaction, &ids[i], &location, &error));
        g_assert_cmpuint(location.frame_number, ==, i < 2);
        g_assert_cmpuint(location.slot, ==, i % 2);
    }
}

/* Enough pages to fill two levels of the index, and to sweep the first several times. */
static void test_small_commits_stay_small_and_lose_nothing(void)
{
    enum {
        LARGE_ROUNDS = 8,
        LARGE_PAGES = 16384,
        SMALL_ROUNDS = 50,
        SMALL_PAGES = 1000
    };
    g_autoptr(Fixture) fixture = fixture_new();
    Tree trees[LARGE_ROUNDS + SMALL_ROUNDS];
    for (size_t round = 0; round < G_N_ELEMENTS(trees); round++) {
        size_t count = round < LARGE_ROUNDS ? LARGE_PAGES : SMALL_PAGES;
        g_autofree uint8_t *pages = distinct_pages(count);
        uint64_t before = fixture_file_bytes(fixture);
        trees[round] = fixture_put(fixture, pages, count * PAGE_BYTES);
        if (round >= LARGE_ROUNDS)
            g_assert_cmpuint(fixture_file_bytes(fixture) - before, <, MIB);
    }

    fixture_reopen(fixture);
    g_autofree uint8_t *pages = g_malloc(LARGE_PAGES * PAGE_BYTES);
    for (size_t round = 0; round < G_N_ELEMENTS(trees); round++) {
        Tree empty = tree_empty(trees[round].size_bytes);
        g_autoptr(TreeDiff) all = NULL;
        assert_ok(all = tree_diff(fixture->store, &empty, &trees[round], SIZE_MAX, &error));
        g_assert_cmpuint(all->count * PAGE_BYTES, ==, empty.size_bytes);
        assert_ok(store_read_pages(fixture->store, all->ids, all->count, pages, &error));
    }
}

static void test_a_large_ingest_commits_as_it_goes(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autofree uint8_t *data = random_bytes(80 * MIB);
    g_autoptr(Ingest) ingest = ingest_new(fixture->store);
    Tree tree;
    assert_ok(tree_from_bytes(ingest, data, 80 * MIB, &tree, &error));
    g_assert_cmpuint(fixture_file_bytes(fixture), >, 32 * MIB);
    assert_ok(records_commit(fixture->store, NULL, ingest, &error));
    assert_tree_holds(fixture->store, &tree, data, 80 * MIB);
}

typedef struct {
    Fixture *fixture;
    const uint8_t *data;
} Writer;

static void *write_and_read_back(void *data)
{
    const Writer *writer = data;
    for (size_t round = 0; round < 8; round++) {
        const uint8_t *start = writer->data + round * MIB / 2;
        Tree tree = fixture_put(writer->fixture, start, MIB);
        assert_tree_holds(writer->fixture->store, &tree, start, MIB);
    }
    return NULL;
}

static void test_ingests_run_side_by_side(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autofree uint8_t *data = random_bytes(8 * MIB);
    Writer writers[4];
    pthread_t threads[G_N_ELEMENTS(writers)];
    for (size_t i = 0; i < G_N_ELEMENTS(writers); i++) {
        writers[i] = (Writer){fixture, data + i * MIB / 4};
        g_assert_cmpint(pthread_create(&threads[i], NULL, write_and_read_back, &writers[i]), ==, 0);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(writers); i++)
        pthread_join(threads[i], NULL);
}

static void assert_table(Store *store, const char *table, const char *expected)
{
    g_autoptr(GPtrArray) records = NULL;
    assert_ok(records = records_list(store, table, &error));
    g_autoptr(GString) text = g_string_new(NULL);
    for (size_t i = 0; i < records->len; i++) {
        const Record *record = records->pdata[i];
        size_t size = 1;
        const char *value = record->value ? g_bytes_get_data(record->value, &size) : "?";
        g_string_append_printf(text, "%s=%.*s;", record->key, (int)size, value ?: "");
    }
    g_assert_cmpstr(text->str, ==, expected);
}

static void test_tables_are_apart_ordered_and_lasting(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autoptr(RecordBatch) batch = record_batch_new();
    record_batch_put(batch, "vm", "b", "old", 3);
    record_batch_put(batch, "vm", "a", NULL, 0);
    record_batch_put(batch, "vm", "b", "new", 3);
    record_batch_put(batch, "vm", "c", "gone", 4);
    record_batch_put(batch, "vms", "a", "other", 5);
    record_batch_delete(batch, "vm", "c");
    record_batch_delete(batch, "vm", "never");
    assert_ok(records_commit(fixture->store, batch, NULL, &error));

    fixture_reopen(fixture);
    assert_table(fixture->store, "vm", "a=;b=new;");
    assert_table(fixture->store, "vms", "a=other;");
    assert_table(fixture->store, "v", "");
}

static void test_a_commit_is_all_or_nothing(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autoptr(Ingest) ingest = ingest_new(fixture->store);
    Tree tree;
    assert_ok(tree_from_bytes(ingest, "content", 7, &tree, &error));
    g_autofree char *too_long = g_strnfill(500, 'k');
    g_autoptr(RecordBatch) batch = record_batch_new();
    record_batch_put(batch, "vm", "a", "1", 1);
    record_batch_put(batch, "vm", too_long, "2", 1);

    assert_fails(records_commit(fixture->store, batch, ingest, &error), TINE_ERROR_INVALID);
    assert_table(fixture->store, "vm", "");
    assert_fails(tree_to_bytes(fixture->store, &tree, &error), TINE_ERROR_DAMAGED);
}

static void test_a_damaged_record_hides_no_other(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autoptr(RecordBatch) batch = record_batch_new();
    record_batch_put(batch, "vm", "a", "a value to spoil", 16);
    record_batch_put(batch, "vm", "b", "fine", 4);
    record_batch_put(batch, "vm", "key-to-spoil-0", "1", 1);
    assert_ok(records_commit(fixture->store, batch, NULL, &error));

    fixture_damage(fixture, "a value to spoil", 16);
    fixture_damage(fixture, "key-to-spoil-0", 14);
    assert_table(fixture->store, "vm", "a=?;b=fine;key-to-spoil-1=?;");
}

static void test_a_dead_reader_pins_nothing(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    pid_t reader = fork();
    if (reader == 0) {
        Store *store = store_open_read_only(fixture->directory, NULL);
        _exit(store && transaction_begin_read(store_database(store), NULL) ? 0 : 1);
    }
    int status;
    g_assert_no_errno(waitpid(reader, &status, 0));
    g_assert_cmpint(status, ==, 0);

    g_autoptr(RecordBatch) batch = record_batch_new();
    record_batch_put(batch, "vm", "a", "1", 1);
    for (int round = 0; round < 100; round++)
        assert_ok(records_commit(fixture->store, batch, NULL, &error));
    g_assert_cmpuint(fixture_file_bytes(fixture), <, 100 * PAGE_BYTES);
}

static void test_a_full_disk_is_named_and_loses_nothing(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    fixture_move_to_small_disk(fixture, "size=20m");
    g_autofree uint8_t *data = random_bytes(8 * MIB);
    Tree kept = fixture_put(fixture, data, MIB), lost;
    g_autoptr(Ingest) ingest = ingest_new(fixture->store);
    assert_ok(tree_from_bytes(ingest, data, 8 * MIB, &lost, &error));
    assert_fails(records_commit(fixture->store, NULL, ingest, &error), TINE_ERROR_EXHAUSTED);
    assert_tree_holds(fixture->store, &kept, data, MIB);

    /* A background commit that failed also fails the final commit, however small that is. */
    g_autofree uint8_t *load = random_bytes(32 * MIB);
    g_autoptr(Ingest) large = ingest_new(fixture->store);
    assert_ok(tree_from_bytes(large, load, 32 * MIB, &lost, &error));
    for (int round = 0; round < 2; round++)
        assert_fails(records_commit(fixture->store, NULL, large, &error), TINE_ERROR_EXHAUSTED);

    g_assert_no_errno(mount("tmpfs", fixture->directory, "tmpfs", MS_REMOUNT, "size=32m"));
    Tree retried = fixture_put(fixture, data, 8 * MIB);
    assert_tree_holds(fixture->store, &retried, data, 8 * MIB);
    g_assert_no_errno(umount2(fixture->directory, MNT_DETACH));
}

/* A hole faults on a full tmpfs as any page does on a full file system that copies on write. */
static void test_a_mapped_write_on_a_full_disk_gets_room(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    fixture_move_to_small_disk(fixture, "size=20m");
    g_autofree char *path = g_build_filename(fixture->directory, "filler", NULL);
    auto_fd int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    off_t size = PAGE_BYTES;
    while (fallocate(fd, 0, size, PAGE_BYTES) == 0)
        size += PAGE_BYTES;
    g_assert_cmpint(errno, ==, ENOSPC);
    volatile char *hole = mmap(NULL, PAGE_BYTES, PROT_WRITE, MAP_SHARED, fd, 0);
    g_assert_true(hole != MAP_FAILED);

    *hole = 'x';

    uint8_t written;
    g_assert_true(file_read_at(fd, &written, 1, 0));
    g_assert_cmpint(written, ==, 'x');
    munmap((void *)hole, PAGE_BYTES);
    g_assert_no_errno(umount2(fixture->directory, MNT_DETACH));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    mounts_make_private();
    g_test_add_func("/store/a-page-is-named-by-its-sha256", test_a_page_is_named_by_its_sha256);
    g_test_add_func("/store/an-unknown-format-is-refused-untouched",
                    test_an_unknown_format_is_refused_untouched);
    g_test_add_func("/store/there-is-one-writer", test_there_is_one_writer);
    g_test_add_func("/store/no-descriptor-crosses-exec", test_no_descriptor_crosses_exec);
    g_test_add_func("/store/known-pages-add-nothing", test_known_pages_add_nothing);
    g_test_add_func("/store/damage-is-never-returned", test_damage_is_never_returned);
    g_test_add_func("/store/ids-with-one-prefix-stay-apart", test_ids_with_one_prefix_stay_apart);
    g_test_add_func("/store/small-commits-stay-small-and-lose-nothing",
                    test_small_commits_stay_small_and_lose_nothing);
    g_test_add_func("/store/a-large-ingest-commits-as-it-goes",
                    test_a_large_ingest_commits_as_it_goes);
    g_test_add_func("/store/ingests-run-side-by-side", test_ingests_run_side_by_side);
    g_test_add_func("/store/tables-are-apart-ordered-and-lasting",
                    test_tables_are_apart_ordered_and_lasting);
    g_test_add_func("/store/a-commit-is-all-or-nothing", test_a_commit_is_all_or_nothing);
    g_test_add_func("/store/a-damaged-record-hides-no-other", test_a_damaged_record_hides_no_other);
    g_test_add_func("/store/a-dead-reader-pins-nothing", test_a_dead_reader_pins_nothing);
    g_test_add_func("/store/a-mapped-write-on-a-full-disk-gets-room",
                    test_a_mapped_write_on_a_full_disk_gets_room);
    g_test_add_func("/store/a-full-disk-is-named-and-loses-nothing",
                    test_a_full_disk_is_named_and_loses_nothing);
    return g_test_run();
}
