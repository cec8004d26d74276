/* Prints the figures of docs/internals/store.md. This is not a test. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "cow-store/base/scope.h"
#include "tests/unit/cow-store/fixture.h"

enum {
    MEMORY_PAGES = 128 * 1024,
    CHANGED_PAGES = 1000,
    ROUNDS = 40,
    FILL_PAGES = 16 * 1024,
};

static int number_compare(const void *left, const void *right)
{
    const uint64_t *a = left, *b = right;
    return (*a > *b) - (*a < *b);
}

/* Sorts `values`. */
static void print_spread(const char *name, uint64_t *values, double unit)
{
    qsort(values, ROUNDS, sizeof *values, number_compare);
    uint64_t median = values[ROUNDS / 2];
    printf("  %s: median %.1f, most %.1f\n", name, (double)median / unit,
           (double)values[ROUNDS - 1] / unit);
}

static uint64_t bytes_in_use(const Fixture *fixture)
{
    uint64_t bytes;
    assert_ok(store_bytes_in_use(fixture->store, &bytes, &error));
    return bytes;
}

static uint64_t bytes_written(void)
{
    g_autofree char *text = NULL;
    assert_ok(g_file_get_contents("/proc/self/io", &text, NULL, &error));
    return g_ascii_strtoull(strstr(text, "wchar:") + strlen("wchar:"), NULL, 10);
}

/* The pages compress to almost nothing, so what is left is the cost of the tree and the index. */
static void measure_repeat_snapshots(Fixture *fixture, Tree *memory)
{
    uint64_t used[ROUNDS], grown[ROUNDS], written[ROUNDS], time_us[ROUNDS];
    for (size_t round = 0; round < ROUNDS; round++) {
        const size_t gap = MEMORY_PAGES / CHANGED_PAGES;
        uint64_t numbers[CHANGED_PAGES];
        for (size_t i = 0; i < CHANGED_PAGES; i++)
            numbers[i] = i * gap + random_below(gap);
        g_autofree uint8_t *pages = distinct_pages(CHANGED_PAGES);
        uint64_t old_used = bytes_in_use(fixture), old_size = fixture_file_bytes(fixture);
        uint64_t old_written = bytes_written(), start_us = g_get_monotonic_time();
        *memory = fixture_update(fixture, memory, numbers, pages, CHANGED_PAGES);
        time_us[round] = g_get_monotonic_time() - start_us;
        written[round] = bytes_written() - old_written;
        used[round] = bytes_in_use(fixture) - old_used;
        grown[round] = fixture_file_bytes(fixture) - old_size;
    }
    print_spread("growth in use, KiB", used, 1024);
    print_spread("growth of the file, KiB", grown, 1024);
    print_spread("written, KiB", written, 1024);
    print_spread("until durable, ms", time_us, 1000);
}

static void measure_store_sizes(Fixture *fixture)
{
    g_autofree uint8_t *pages = distinct_pages(MEMORY_PAGES);
    Tree memory = fixture_put(fixture, pages, MEMORY_PAGES * PAGE_BYTES);
    for (size_t stored = MEMORY_PAGES, goal = stored; goal <= 25 * MEMORY_PAGES; goal *= 5) {
        for (; stored < goal; stored += FILL_PAGES) {
            g_autofree uint8_t *filler = distinct_pages(FILL_PAGES);
            fixture_put(fixture, filler, FILL_PAGES * PAGE_BYTES);
        }
        printf("%d new pages into a store of %zu\n", CHANGED_PAGES, stored);
        measure_repeat_snapshots(fixture, &memory);
    }
}

static void measure_file(Fixture *fixture, const char *path)
{
    g_autofree char *copy_path = fixture_path(fixture, "copy");
    auto_fd int source = open(path, O_RDONLY | O_CLOEXEC);
    auto_fd int copy = open(copy_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    g_autoptr(Ingest) ingest = ingest_new(fixture->store);
    Tree tree;
    int64_t start_us = g_get_monotonic_time();
    assert_ok(tree_import(ingest, source, NULL, "", &tree, &error));
    assert_ok(records_commit(fixture->store, NULL, ingest, &error));
    int64_t imported_us = g_get_monotonic_time();
    assert_ok(tree_export(fixture->store, &tree, copy, NULL, "", &error));
    printf("import %.0f ms, export %.0f ms, store %.1f MiB\n",
           (double)(imported_us - start_us) / 1e3,
           (double)(g_get_monotonic_time() - imported_us) / 1e3,
           (double)fixture_file_bytes(fixture) / MIB);
}

static void measure(const void *path)
{
    g_autoptr(Fixture) fixture = fixture_new();
    if (path)
        measure_file(fixture, path);
    else
        measure_store_sizes(fixture);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_data_func("/measure", argv[1], measure);
    return g_test_run();
}
