#include <pthread.h>
#include <string.h>
#include <sys/wait.h>

#include "cow-store/base/file.h"
#include "cow-store/disk/disk.h"
#include "tests/unit/cow-store/server.h"
#include "tests/unit/cow-store/space.h"

enum {
    PAGES = 1536, /* more frames than a collection repacks at once */
    BYTES = PAGES * PAGE_BYTES,
};

/* A pinned tree with every other page of a dead one, so that each frame is half dead. */
typedef struct {
    uint8_t *dead, *live;
    Tree tree;
    Pin *pin;
} Halves;

static void halves_clear(Halves *halves)
{
    g_free(halves->dead);
    g_free(halves->live);
    pin_free(halves->pin);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Halves, halves_clear)

static Halves halves_new(Fixture *fixture)
{
    Halves halves = {.dead = random_bytes(BYTES), .live = g_malloc0(BYTES)};
    for (size_t page = 0; page < PAGES; page += 2)
        memcpy(halves.live + page * PAGE_BYTES, halves.dead + page * PAGE_BYTES, PAGE_BYTES);
    fixture_put(fixture, halves.dead, BYTES);
    halves.tree = fixture_put(fixture, halves.live, BYTES);
    halves.pin = pin_new(fixture->store, &halves.tree, 1);
    return halves;
}

static void test_partly_dead_frames_are_reclaimed(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_auto(Halves) halves = halves_new(fixture);

    Collected collected = fixture_collect(fixture);

    g_assert_cmpuint(collected.freed_objects, ==, PAGES / 2 + PAGES / 16 + PAGES / 256 + 1);
    g_assert_cmpuint(collected.freed_bytes, >, BYTES / 2);
    g_assert_cmpuint(fixture_bytes_in_use(fixture), <, BYTES / 2 + BYTES / 16);
    assert_tree_survives(fixture, &halves.tree, halves.live);
    g_assert_cmpuint(fixture_collect(fixture).freed_objects, ==, 0);
}

static void test_with_nothing_kept_not_even_the_index_is_left(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    for (size_t count = 6000; count > 0; count /= 8) {
        g_autofree uint8_t *pages = distinct_pages(count);
        fixture_put(fixture, pages, count * PAGE_BYTES);
    }

    fixture_collect(fixture);

    g_assert_cmpuint(fixture_bytes_in_use(fixture), <=, 8 * PAGE_BYTES);
}

static void test_an_ingest_keeps_what_it_reuses_builds_on_and_made(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autofree uint8_t *data = random_bytes(2 * MIB);
    Tree base = fixture_put(fixture, data, MIB), built, reused;
    fixture_put(fixture, data + MIB, MIB);

    g_autoptr(Ingest) ingest = ingest_new(fixture->store);
    data[0]++;
    assert_ok(tree_update(ingest, &base, &(uint64_t){0}, data, 1, &built, &error));
    assert_ok(tree_from_bytes(ingest, data + MIB, MIB, &reused, &error));
    g_assert_cmpuint(ingest_added_bytes(ingest), <, 2 * PAGE_BYTES);
    fixture_collect(fixture);
    assert_ok(records_commit(fixture->store, NULL, ingest, &error));
    fixture_collect(fixture);

    assert_tree_survives(fixture, &built, data);
    assert_tree_survives(fixture, &reused, data + MIB);
}

static void test_an_ingest_keeps_what_it_has_committed_on_the_way(void)
{
    enum {
        LARGE_BYTES = 33 * MIB
    };
    g_autoptr(Fixture) fixture = fixture_new();
    g_autofree uint8_t *data = random_bytes(LARGE_BYTES);
    g_autoptr(Ingest) ingest = ingest_new(fixture->store);
    Tree tree;
    assert_ok(tree_from_bytes(ingest, data, LARGE_BYTES, &tree, &error));
    while (fixture_bytes_in_use(fixture) < LARGE_BYTES / 2)
        g_usleep(1000);

    g_assert_cmpuint(fixture_collect(fixture).freed_objects, ==, 0);
}

static void test_a_tree_that_comes_back_during_a_collection_is_kept(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_auto(Halves) halves = halves_new(fixture);
    g_autoptr(Marker) marker = marker_begin(fixture->store, NULL, NULL);

    Tree revived = fixture_put(fixture, halves.dead, BYTES);
    assert_ok(space_collect(marker, &(Collected){0}, &error));

    g_clear_pointer(&marker, marker_free);
    assert_tree_survives(fixture, &revived, halves.dead);
}

static void *collect(void *fixture)
{
    fixture_collect(fixture);
    return NULL;
}

static void test_an_ingest_does_not_rely_on_a_frame_that_is_going(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_auto(Halves) halves = halves_new(fixture);
    faults_arm("gc.sweep", "wait 2");
    pthread_t collector;
    g_assert_cmpint(pthread_create(&collector, NULL, collect, fixture), ==, 0);
    faults_await("gc.sweep");

    Tree revived = fixture_put(fixture, halves.dead, BYTES);
    faults_release("gc.sweep");
    pthread_join(collector, NULL);

    assert_tree_survives(fixture, &revived, halves.dead);
    assert_tree_survives(fixture, &halves.tree, halves.live);
}

static void collect_and_be_killed(Fixture *fixture, const Tree *tree)
{
    g_clear_pointer(&fixture->store, store_free);
    pid_t child = fork();
    if (child == 0) {
        fixture_reopen(fixture);
        pin_new(fixture->store, tree, 1);
        fixture_collect(fixture);
        store_compact(fixture->store, NULL, &(uint64_t){0}, NULL);
        _exit(0);
    }
    int status;
    g_assert_no_errno(waitpid(child, &status, 0));
    g_assert_cmpint(status, ==, SIGKILL);
    fixture_reopen(fixture);
}

static void test_a_kill_at_any_step_loses_nothing(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_auto(Halves) halves = halves_new(fixture);
    const char *const steps[][2] = {
        {"gc.sweep", "kill"}, {"gc.swept", "kill"},        {"gc.swept", "kill"},
        {"gc.prune", "kill"}, {"compact.punch", "kill 2"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(steps); i++) {
        faults_arm(steps[i][0], steps[i][1]);
        collect_and_be_killed(fixture, &halves.tree);
        assert_tree_holds(fixture->store, &halves.tree, halves.live, BYTES);
    }
    assert_tree_survives(fixture, &halves.tree, halves.live);
    g_assert_cmpuint(fixture_bytes_in_use(fixture), <, BYTES / 2 + BYTES / 16);
}

static void cancel_midway(const char *step, uint64_t done, uint64_t total, void *task)
{
    if (done > 0)
        task_cancel(*(Task **)task);
}

static void test_a_cancelled_or_failed_collection_is_finished_by_the_next(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_auto(Halves) halves = halves_new(fixture);
    g_autoptr(Task) task = task_new(cancel_midway, &task);

    assert_fails(fixture_try_collect(fixture, task, NULL, &error), TINE_ERROR_CANCELLED);
    faults_arm("gc.sweep", "fail");
    assert_fails(fixture_try_collect(fixture, NULL, NULL, &error), TINE_ERROR_FAILED);

    g_assert_cmpuint(fixture_collect(fixture).freed_objects, >, 0);
    g_assert_cmpuint(fixture_bytes_in_use(fixture), <, BYTES / 2 + BYTES / 16);
    assert_tree_survives(fixture, &halves.tree, halves.live);
}

static void test_a_read_outlives_the_base_that_it_began_on(void)
{
    g_autoptr(Server) server = server_new();
    Fixture *fixture = server->fixture;
    g_autofree uint8_t *data = random_bytes(MIB);
    Tree old = fixture_put(fixture, data, MIB);
    g_autoptr(Disk) disk = server_create_disk(server, "disk", &old);
    g_autoptr(Client) client = server_attach(server, disk);
    data[0]++;
    assert_nbd(nbd_pwrite(client, data, PAGE_BYTES, 0, 0));

    faults_arm("volume.read", "wait");
    uint8_t page[PAGE_BYTES];
    int64_t request = nbd_aio_pread(client, page, sizeof page, PAGE_BYTES, NBD_NULL_COMPLETION, 0);
    faults_await("volume.read");
    disk_seal(disk);
    Tree new = server_commit(server, disk);
    g_autoptr(Pin) pin = pin_new(fixture->store, &new, 1);
    assert_ok(disk_rebase(disk, &error));
    g_assert_cmpuint(fixture_collect(fixture).freed_objects, ==, 3);
    faults_release("volume.read");

    while (nbd_aio_in_flight(client) > 0)
        assert_nbd(nbd_poll(client, -1));
    g_assert_cmpint(nbd_aio_command_completed(client, request), ==, 1);
    g_assert_cmpmem(page, sizeof page, data + PAGE_BYTES, PAGE_BYTES);
    assert_client_reads(client, data, MIB, 0);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/collect/partly-dead-frames-are-reclaimed",
                    test_partly_dead_frames_are_reclaimed);
    g_test_add_func("/collect/with-nothing-kept-not-even-the-index-is-left",
                    test_with_nothing_kept_not_even_the_index_is_left);
    g_test_add_func("/collect/an-ingest-keeps-what-it-reuses-builds-on-and-made",
                    test_an_ingest_keeps_what_it_reuses_builds_on_and_made);
    g_test_add_func("/collect/an-ingest-keeps-what-it-has-committed-on-the-way",
                    test_an_ingest_keeps_what_it_has_committed_on_the_way);
    g_test_add_func("/collect/a-tree-that-comes-back-during-a-collection-is-kept",
                    test_a_tree_that_comes_back_during_a_collection_is_kept);
    g_test_add_func("/collect/an-ingest-does-not-rely-on-a-frame-that-is-going",
                    test_an_ingest_does_not_rely_on_a_frame_that_is_going);
    g_test_add_func("/collect/a-kill-at-any-step-loses-nothing",
                    test_a_kill_at_any_step_loses_nothing);
    g_test_add_func("/collect/a-cancelled-or-failed-collection-is-finished-by-the-next",
                    test_a_cancelled_or_failed_collection_is_finished_by_the_next);
    g_test_add_func("/collect/a-read-outlives-the-base-that-it-began-on",
                    test_a_read_outlives_the_base_that_it_began_on);
    faults_begin();
    int status = g_test_run();
    faults_end();
    return status;
}
