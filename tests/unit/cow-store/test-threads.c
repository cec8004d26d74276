/* Everything at once, for ThreadSanitizer above all. Writers draw their pages from a small set, so
 * they keep reviving what is being collected. */
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "tests/unit/cow-store/space.h"

enum {
    WRITERS = 3,
    ROUNDS = 60,
    PAGES = 300,
    CHANGED_PAGES = 70,
    PAGE_KINDS = 1500,
};

typedef struct {
    Fixture *fixture;
    atomic_int *writing;
    GRand *random;
    uint32_t pages[PAGES][PAGE_BYTES / sizeof(uint32_t)];
    Tree tree;
    Pin *pin;
} Writer;

static void writer_change(Writer *writer)
{
    Store *store = writer->fixture->store;
    uint64_t first = g_rand_int_range(writer->random, 0, PAGES - CHANGED_PAGES);
    uint64_t numbers[CHANGED_PAGES];
    for (size_t i = 0; i < CHANGED_PAGES; i++) {
        numbers[i] = first + i;
        writer->pages[first + i][0] = g_rand_int_range(writer->random, 0, PAGE_KINDS);
    }
    g_autoptr(Ingest) ingest = ingest_new(store);
    assert_ok(tree_update(ingest, &writer->tree, numbers, writer->pages[first], CHANGED_PAGES,
                          &writer->tree, &error));
    g_clear_pointer(&writer->pin, pin_free);
    assert_ok(records_commit(store, NULL, ingest, &error));
    writer->pin = pin_new(store, &writer->tree, 1);
}

static void *write_and_read(void *data)
{
    Writer *writer = data;
    for (int round = 0; round < ROUNDS; round++) {
        writer_change(writer);
        assert_tree_holds(writer->fixture->store, &writer->tree, writer->pages,
                          sizeof writer->pages);
    }
    --*writer->writing;
    return NULL;
}

static void *compact_and_check(void *data)
{
    const Writer *writer = data;
    while (*writer->writing > 0) {
        assert_ok(store_compact(writer->fixture->store, NULL, &(uint64_t){0}, &error));
        StoreCheck check = fixture_check(writer->fixture, NULL, NULL, 0);
        g_assert_cmpuint(check.damaged_frames + check.mended_index_entries, ==, 0);
        g_assert_cmpuint(check.unreadable_places, ==, 0);
        g_usleep(30 * 1000);
    }
    return NULL;
}

static void test_ingests_reads_and_collections_run_side_by_side(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    store_set_quota(fixture->store, GIB);
    atomic_int writing = WRITERS;
    g_autofree Writer *writers = g_new0(Writer, WRITERS);
    pthread_t threads[WRITERS + 1];
    for (int i = 0; i < WRITERS; i++) {
        writers[i].fixture = fixture;
        writers[i].writing = &writing;
        writers[i].random = g_rand_new_with_seed(g_test_rand_int());
        writers[i].tree = tree_empty(sizeof writers[i].pages);
        g_assert_cmpint(pthread_create(&threads[i], NULL, write_and_read, &writers[i]), ==, 0);
    }
    g_assert_cmpint(pthread_create(&threads[WRITERS], NULL, compact_and_check, writers), ==, 0);

    uint64_t freed_objects = 0;
    do {
        freed_objects += fixture_collect(fixture).freed_objects;
        g_usleep(1000);
    } while (writing > 0);

    for (int i = 0; i <= WRITERS; i++)
        pthread_join(threads[i], NULL);
    g_assert_cmpuint(freed_objects, >, 0);
    for (int i = 0; i < WRITERS; i++) {
        assert_tree_survives(fixture, &writers[i].tree, writers[i].pages);
        pin_free(writers[i].pin);
        g_rand_free(writers[i].random);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/threads/ingests-reads-and-collections-run-side-by-side",
                    test_ingests_reads_and_collections_run_side_by_side);
    return g_test_run();
}
