#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "cow-store/tree/node.h"
#include "cow-store/tree/tree.h"
#include "tests/unit/cow-store/fixture.h"

static int file_new(const Fixture *fixture, const char *name)
{
    g_autofree char *path = fixture_path(fixture, name);
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    g_assert_no_errno(fd);
    return fd;
}

static void test_any_length_comes_back(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    const size_t sizes[] = {0, 1, 512, 4095, 4096, 4097, 65536, 65537, MIB, MIB + 1};
    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++) {
        g_autofree uint8_t *data = random_bytes(sizes[i]);
        Tree tree = fixture_put(fixture, data, sizes[i]), imported;
        assert_tree_holds(fixture->store, &tree, data, sizes[i]);

        auto_fd int fd = file_new(fixture, "file");
        g_autoptr(Ingest) ingest = ingest_new(fixture->store);
        assert_ok(tree_export(fixture->store, &tree, fd, NULL, "", &error));
        assert_ok(tree_import(ingest, fd, NULL, "", &imported, &error));
        g_assert_true(tree_equal(&tree, &imported));
    }
}

/* The root is worked out here from docs/internals/store.md alone. */
static void test_the_root_is_as_documented(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autofree uint8_t *data = g_malloc0(18 * 4096);
    data[17 * 4096] = 'x';
    PageId low[16] = {[1] = page_id_of(data + 17 * 4096, 4096)};
    PageId high[16] = {[1] = page_id_of(low, sizeof low)};
    Tree expected = {page_id_of(high, sizeof high), 17 * 4096 + 1};
    Tree tree = fixture_put(fixture, data, expected.size_bytes);
    g_assert_true(tree_equal(&tree, &expected));
}

static void test_zeros_cost_nothing(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autofree uint8_t *zeros = g_malloc0(MIB), *page = random_bytes(PAGE_BYTES);
    g_autoptr(Ingest) ingest = ingest_new(fixture->store);
    Tree tree, empty = tree_empty(1024 * GIB);
    assert_ok(tree_from_bytes(ingest, zeros, MIB, &tree, &error));
    assert_ok(tree_grow(ingest, &tree, empty.size_bytes, &tree, &error));
    g_assert_true(tree_equal(&tree, &empty));
    g_assert_cmpuint(ingest_added_bytes(ingest), ==, 0);

    uint64_t last = empty.size_bytes / PAGE_BYTES - 1;
    assert_ok(tree_update(ingest, &tree, &last, page, 1, &tree, &error));
    g_assert_cmpuint(ingest_added_bytes(ingest), <, 2 * PAGE_BYTES);
    assert_ok(tree_update(ingest, &tree, &last, zeros, 1, &tree, &error));
    g_assert_true(tree_equal(&tree, &empty));
}

static void test_a_page_cannot_pass_for_a_node(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autofree uint8_t *data = random_bytes(2 * PAGE_BYTES);
    Node node = {{page_id_of(data, PAGE_BYTES), page_id_of(data + PAGE_BYTES, PAGE_BYTES)}};
    Tree lookalike = fixture_put(fixture, &node, sizeof node);
    Tree tree = fixture_put(fixture, data, 2 * PAGE_BYTES);
    g_assert_false(page_id_equal(&lookalike.root, &tree.root));

    Tree page_as_node = {lookalike.root, 2 * PAGE_BYTES}, node_as_page = {tree.root, PAGE_BYTES};
    assert_fails(tree_to_bytes(fixture->store, &page_as_node, &error), TINE_ERROR_DAMAGED);
    assert_fails(tree_to_bytes(fixture->store, &node_as_page, &error), TINE_ERROR_DAMAGED);
}

static void test_wrong_arguments_are_refused(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    Store *store = fixture->store;
    g_autoptr(Ingest) ingest = ingest_new(store);
    g_autofree uint8_t *pages = random_bytes(2 * PAGE_BYTES);
    Tree tree = tree_empty(2 * PAGE_BYTES + 1), other = tree_empty(1), out;
    const uint64_t wrong[][2] = {{1, 0}, {1, 1}, {0, 2}, {0, 3}, {0, UINT64_MAX}};
    for (size_t i = 0; i < G_N_ELEMENTS(wrong); i++)
        assert_fails(tree_update(ingest, &tree, wrong[i], pages, 2, &out, &error),
                     TINE_ERROR_INVALID);
    assert_fails(tree_grow(ingest, &tree, 1, &out, &error), TINE_ERROR_INVALID);
    assert_fails(tree_read(store, &tree, pages, 2, 2 * PAGE_BYTES, &error), TINE_ERROR_INVALID);
    assert_fails(tree_read(store, &tree, pages, 2, UINT64_MAX, &error), TINE_ERROR_INVALID);
    assert_fails(tree_diff(store, &tree, &other, 1, &error), TINE_ERROR_INVALID);
    auto_fd int folder = open(fixture->home, O_RDONLY | O_CLOEXEC);
    assert_fails(tree_import(ingest, folder, NULL, "", &out, &error), TINE_ERROR_INVALID);
}

static void test_a_diff_stops_at_its_limit(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autofree uint8_t *pages = distinct_pages(3);
    Tree empty = tree_empty(1024 * GIB);
    Tree tree = fixture_update(fixture, &empty, (uint64_t[]){5, 70000, 200000000}, pages, 3);
    for (size_t limit = 0; limit <= 4; limit++) {
        g_autoptr(TreeDiff) diff = NULL;
        assert_ok(diff = tree_diff(fixture->store, &empty, &tree, limit, &error));
        g_assert_cmpuint(diff->count, ==, MIN(limit, 3));
        g_assert_cmpint(diff->over_limit, ==, limit < 3);
    }
}

static void test_spliced_pages_outlast_the_store(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autofree uint8_t *data = random_bytes(MIB), *back = g_malloc(MIB);
    memset(data + 3 * PAGE_BYTES, 0, 2 * PAGE_BYTES);
    memset(data + 9 * PAGE_BYTES, 0, PAGE_BYTES);
    Tree tree = fixture_put(fixture, data, MIB);
    int fds[2];
    g_assert_no_errno(pipe2(fds, O_CLOEXEC));
    auto_fd int read_fd = fds[0], write_fd = fds[1];

    assert_ok(tree_splice(fixture->store, &tree, 1, 10, write_fd, &error));
    assert_fails(tree_splice(fixture->store, &tree, 0, MIB / PAGE_BYTES, write_fd, &error),
                 TINE_ERROR_EXHAUSTED);
    fixture_reopen(fixture);
    g_assert_cmpint(read(read_fd, back, 9 * PAGE_BYTES), ==, 9 * PAGE_BYTES);
    g_assert_cmpmem(back, 9 * PAGE_BYTES, data + PAGE_BYTES, 9 * PAGE_BYTES);
}

static void note_progress(const char *step, uint64_t done, uint64_t total, void *data)
{
    uint64_t *latest = data;
    g_assert_cmpuint(done, >=, *latest);
    g_assert_cmpuint(done, <=, total);
    *latest = done;
}

static void test_sparse_files_stay_sparse(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    const uint64_t size = 20 * MIB, offsets[] = {1000, 3 * GIB, 100 * GIB - size - 1};
    g_autofree uint8_t *data = random_bytes(size), *back = g_malloc(size);
    auto_fd int source = file_new(fixture, "source"), copy = file_new(fixture, "copy");
    for (size_t i = 0; i < G_N_ELEMENTS(offsets); i++)
        g_assert_true(file_write_at(source, data, size, offsets[i]));
    g_assert_true(file_write_at(copy, "stale", 5, GIB));

    uint64_t progress = 0;
    g_autoptr(Task) task = task_new(note_progress, &progress);
    g_autoptr(Ingest) ingest = ingest_new(fixture->store);
    Tree tree, again;
    assert_ok(tree_import(ingest, source, task, "Reading", &tree, &error));
    assert_ok(records_commit(fixture->store, NULL, ingest, &error));
    g_assert_cmpuint(progress, ==, 100 * GIB - 1);
    progress = 0;
    assert_ok(tree_export(fixture->store, &tree, copy, task, "Writing", &error));
    g_assert_cmpuint(progress, ==, 100 * GIB - 1);

    struct stat status;
    g_assert_no_errno(fstat(copy, &status));
    g_assert_cmpuint(status.st_blocks * 512, <, 4 * size);
    for (size_t i = 0; i < G_N_ELEMENTS(offsets); i++) {
        g_assert_true(file_read_at(copy, back, size, offsets[i]));
        g_assert_cmpmem(back, size, data, size);
    }
    assert_ok(tree_import(ingest, copy, NULL, "", &again, &error));
    g_assert_true(tree_equal(&tree, &again));

    progress = 0;
    task_cancel(task);
    assert_fails(tree_import(ingest, source, task, "", &again, &error), TINE_ERROR_CANCELLED);
    assert_fails(tree_export(fixture->store, &tree, copy, task, "", &error), TINE_ERROR_CANCELLED);
}

/* Changes some pages of `model`: to zeros, to a copy of another, or to something new. */
static void update_at_random(Ingest *ingest, Tree *tree, uint8_t *model)
{
    size_t page_count = tree->size_bytes / PAGE_BYTES, count = 0;
    g_autofree uint64_t *numbers = g_new(uint64_t, page_count);
    g_autofree uint8_t *pages = random_bytes(tree->size_bytes);
    size_t gap = 1 + random_below(40);
    for (size_t number = random_below(gap); number < page_count; number += 1 + random_below(gap)) {
        uint8_t *page = pages + count * PAGE_BYTES;
        size_t kind = random_below(3);
        if (kind == 0)
            memset(page, 0, PAGE_BYTES);
        else if (kind == 1)
            memcpy(page, model + random_below(page_count) * PAGE_BYTES, PAGE_BYTES);
        memcpy(model + number * PAGE_BYTES, page, PAGE_BYTES);
        numbers[count++] = number;
    }
    assert_ok(tree_update(ingest, tree, numbers, pages, count, tree, &error));
}

/* Brings `content` from `from` to `to`, by their difference, which must hold no equal page. */
static void apply_diff(Store *store, const Tree *from, const Tree *to, uint8_t *content)
{
    g_autoptr(TreeDiff) diff = NULL;
    assert_ok(diff = tree_diff(store, from, to, SIZE_MAX, &error));
    g_autofree uint8_t *pages = g_malloc(diff->count * PAGE_BYTES);
    assert_ok(store_read_pages(store, diff->ids, diff->count, pages, &error));
    for (size_t i = 0; i < diff->count; i++) {
        uint8_t *page = content + diff->numbers[i] * PAGE_BYTES;
        g_assert_cmpint(memcmp(page, pages + i * PAGE_BYTES, PAGE_BYTES), !=, 0);
        memcpy(page, pages + i * PAGE_BYTES, PAGE_BYTES);
    }
}

static void test_trees_agree_with_a_model(void)
{
    const size_t rounds = 40, room = rounds * 20 * PAGE_BYTES;
    g_autoptr(Fixture) fixture = fixture_new();
    g_autofree uint8_t *model = g_malloc0(room), *follower = g_malloc0(room),
                       *part = g_malloc(room);
    Tree tree = tree_empty(0), grown;
    for (size_t round = 0; round < rounds; round++) {
        size_t size = tree.size_bytes + (1 + random_below(20)) * PAGE_BYTES;
        g_autoptr(Ingest) ingest = ingest_new(fixture->store);
        assert_ok(tree_grow(ingest, &tree, size, &grown, &error));
        tree = grown;
        update_at_random(ingest, &tree, model);
        update_at_random(ingest, &tree, model);
        assert_ok(records_commit(fixture->store, NULL, ingest, &error));

        apply_diff(fixture->store, &grown, &tree, follower);
        g_assert_cmpmem(follower, size, model, size);
        size_t offset = random_below(size), length = random_below(size - offset);
        assert_ok(tree_read(fixture->store, &tree, part, length, offset, &error));
        g_assert_cmpmem(part, length, model + offset, length);
        Tree direct = fixture_put(fixture, model, size);
        g_assert_true(tree_equal(&tree, &direct));
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/tree/any-length-comes-back", test_any_length_comes_back);
    g_test_add_func("/tree/the-root-is-as-documented", test_the_root_is_as_documented);
    g_test_add_func("/tree/zeros-cost-nothing", test_zeros_cost_nothing);
    g_test_add_func("/tree/a-page-cannot-pass-for-a-node", test_a_page_cannot_pass_for_a_node);
    g_test_add_func("/tree/wrong-arguments-are-refused", test_wrong_arguments_are_refused);
    g_test_add_func("/tree/a-diff-stops-at-its-limit", test_a_diff_stops_at_its_limit);
    g_test_add_func("/tree/spliced-pages-outlast-the-store", test_spliced_pages_outlast_the_store);
    g_test_add_func("/tree/sparse-files-stay-sparse", test_sparse_files_stay_sparse);
    g_test_add_func("/tree/trees-agree-with-a-model", test_trees_agree_with_a_model);
    return g_test_run();
}
