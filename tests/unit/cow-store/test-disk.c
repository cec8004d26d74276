#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "tests/unit/cow-store/server.h"

/* Stands in front of the C library's, to count the syncs of this process and make one fail. */
static unsigned sync_count;
static bool fail_next_sync, die_in_sync;

int fdatasync(int fd) /* NOLINT(readability-inconsistent-declaration-parameter-name) */
{
    sync_count++;
    if (die_in_sync)
        _exit(EXIT_SUCCESS);
    if (!fail_next_sync)
        return (int)syscall(SYS_fdatasync, fd);
    fail_next_sync = false;
    errno = EIO;
    return -1;
}

static _Atomic bool fail_folder_syncs;

int fsync(int fd) /* NOLINT(readability-inconsistent-declaration-parameter-name) */
{
    if (!fail_folder_syncs)
        return (int)syscall(SYS_fsync, fd);
    errno = EIO;
    return -1;
}

static bool file_system_has_failed;

int syncfs(int fd) /* NOLINT(readability-inconsistent-declaration-parameter-name) */
{
    errno = EIO;
    return file_system_has_failed ? -1 : 0;
}

/* A served disk of 1 MiB, with a client. */
typedef struct {
    Server *server;
    uint8_t *content; /* of the base */
    Disk *disk;
    Client *client;
} ServedDisk;

static void served_set_up(ServedDisk *served, const void *data)
{
    served->server = server_new();
    served->content = random_bytes(MIB);
    Tree base = fixture_put(served->server->fixture, served->content, MIB);
    served->disk = server_create_disk(served->server, "disk", &base);
    served->client = server_attach(served->server, served->disk);
}

static void served_tear_down(ServedDisk *served, const void *data)
{
    nbd_close(served->client);
    disk_free(served->disk);
    g_free(served->content);
    server_free(served->server);
}

static void served_restart_server(ServedDisk *served)
{
    server_kill_and_restart(served->server);
    nbd_close(served->client);
    served->client = server_attach(served->server, served->disk);
}

static void served_overwrite(const ServedDisk *served, const char *name, const void *data,
                             size_t size, uint64_t offset)
{
    g_autofree char *path = g_build_filename(disk_directory(served->disk), name, NULL);
    auto_fd int fd = open(path, O_WRONLY | O_CLOEXEC);
    g_assert_true(file_write_at(fd, data, size, offset));
}

/* What a disk can tell of a power cut is that "live" is from another boot. */
static void served_cut_power(ServedDisk *served)
{
    served_overwrite(served, "live", "another", 7, 0);
    served_restart_server(served);
    g_assert_cmpint(nbd_pread(served->client, (char[1]){0}, 1, 0, 0), <, 0);
    disk_reopen(&served->disk);
}

/* Writes text, and notes it in `served->content`. */
static void served_write(ServedDisk *served, const char *text, uint64_t offset, uint32_t flags)
{
    assert_nbd(nbd_pwrite(served->client, text, strlen(text), offset, flags));
    memcpy(served->content + offset, text,
           strlen(text)); /* NOLINT(bugprone-not-null-terminated-result) */
}

static void test_an_acknowledged_write_outlives_the_server(ServedDisk *served, const void *data)
{
    served_write(served, "across two pages", PAGE_BYTES - 5, 0);
    served_restart_server(served);
    assert_client_reads(served->client, served->content, MIB, 0);
}

static void test_a_power_cut_keeps_what_was_flushed(ServedDisk *served, const void *data)
{
    for (uint64_t way = 0; way < 3; way++) {
        served_write(served, "sealed", (10 + way) * PAGE_BYTES, 0);
        disk_seal(served->disk);
        served_write(served, "active", way * PAGE_BYTES, way == 0 ? LIBNBD_CMD_FLAG_FUA : 0);
        if (way == 1) {
            served_restart_server(served);
            assert_nbd(nbd_flush(served->client, 0));
        } else if (way == 2) {
            assert_ok(disk_flush(served->disk, &error));
        }
        /* The page may not have reached the platter, so it must not be trusted. */
        assert_nbd(nbd_pwrite(served->client, "unflushed", 9, MIB / 2, 0));
        served_cut_power(served);
        assert_client_reads(served->client, served->content, MIB, 0);
    }
}

static void test_a_flush_with_nothing_to_do_syncs_nothing(ServedDisk *served, const void *data)
{
    served_write(served, "flushed by the server", 0, LIBNBD_CMD_FLAG_FUA);
    sync_count = 0;
    assert_ok(disk_flush(served->disk, &error));
    disk_seal(served->disk);
    g_assert_cmpuint(sync_count, ==, 0);

    served_write(served, "not flushed", 0, 0);
    assert_ok(disk_flush(served->disk, &error));
    g_assert_cmpuint(sync_count, >, 0);
}

static void test_a_failed_sync_is_not_forgotten(ServedDisk *served, const void *data)
{
    served_write(served, "perhaps lost", 0, 0);
    fail_next_sync = true;
    assert_fails(disk_flush(served->disk, &error), TINE_ERROR_DAMAGED);
    g_assert_cmpint(nbd_flush(served->client, 0), <, 0);
    g_assert_cmpint(nbd_pread(served->client, (char[1]){0}, 1, 0, 0), <, 0);
}

static void assert_ingest_refused(ServedDisk *served)
{
    disk_seal(served->disk);
    g_autoptr(Ingest) ingest = ingest_new(served->server->fixture->store);
    assert_fails(disk_ingest(served->disk, ingest, &(Tree){0}, &error), TINE_ERROR_DAMAGED);
}

/* Nobody has flushed, so only the ingest can find out. Later syncs succeed. */
static void test_lost_writes_are_never_ingested(ServedDisk *served, const void *data)
{
    served_write(served, "lost", 0, 0);
    fail_next_sync = true;
    assert_ingest_refused(served);

    served_restart_server(served);
    disk_reopen(&served->disk);
    assert_ingest_refused(served);
}

/* Whether the flush of another process fails. */
static bool flush_fails_elsewhere(ServedDisk *served, bool *mishap)
{
    pid_t child = fork();
    if (child == 0) {
        *mishap = true;
        _exit(disk_flush(served->disk, NULL) ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    int status;
    g_assert_no_errno(waitpid(child, &status, 0));
    return status != 0;
}

static void test_a_sync_that_was_cut_short_hides_no_failure(ServedDisk *served, const void *data)
{
    served_write(served, "written back", 0, 0);
    g_assert_false(flush_fails_elsewhere(served, &die_in_sync));
    assert_ok(disk_flush(served->disk, &error));

    served_write(served, "another file's failure does not concern it", 0, 0);
    g_assert_false(flush_fails_elsewhere(served, &file_system_has_failed));

    served_write(served, "lost", 0, 0);
    g_assert_false(flush_fails_elsewhere(served, &die_in_sync));
    g_assert_true(flush_fails_elsewhere(served, &file_system_has_failed));
    assert_ingest_refused(served);
}

static void test_lost_writes_can_be_dropped(ServedDisk *served, const void *data)
{
    served_write(served, "flushed", 0, LIBNBD_CMD_FLAG_FUA);
    assert_nbd(nbd_pwrite(served->client, "lost", 4, MIB / 2, 0));
    served_overwrite(served, "overlay-1", (char[PAGE_BYTES]){0}, PAGE_BYTES, MIB / 2);
    fail_next_sync = true;
    assert_ingest_refused(served);

    assert_ok(disk_drop_unflushed(served->disk, &error));

    served_write(served, "later", PAGE_BYTES, LIBNBD_CMD_FLAG_FUA);
    assert_client_reads(served->client, served->content, MIB, 0);
    disk_seal(served->disk);
    Tree tree = server_commit(served->server, served->disk);
    assert_tree_holds(served->server->fixture->store, &tree, served->content, MIB);
}

static void test_a_flush_needs_no_room(ServedDisk *served, const void *data)
{
    g_autofree char *small = fixture_path(served->server->fixture, "small");
    g_assert_no_errno(mkdir(small, 0700));
    g_assert_no_errno(mount("tmpfs", small, "tmpfs", 0, "size=64k"));
    Tree base = disk_base(served->disk);
    g_autoptr(Disk) disk = server_create_disk(served->server, "small/disk", &base);
    g_autoptr(Client) client = server_attach(served->server, disk);
    uint64_t offset = 0;
    while (nbd_pwrite(client, served->content, PAGE_BYTES, offset, 0) == 0)
        offset += PAGE_BYTES;
    g_assert_cmpint(nbd_get_errno(), ==, ENOSPC);
    g_assert_cmpuint(offset, >, 0);

    assert_ok(disk_flush(disk, &error));

    g_assert_no_errno(umount2(small, MNT_DETACH));
}

static void test_a_running_disk_of_the_first_release_keeps_its_writes(ServedDisk *served,
                                                                      const void *data)
{
    served_write(served, "not flushed", 0, 0);
    g_autofree char *live = fixture_path(served->server->fixture, "disk/live");
    g_assert_no_errno(truncate(live, 80));

    disk_reopen(&served->disk);
    served_restart_server(served);

    assert_client_reads(served->client, served->content, MIB, 0);
}

static void test_a_begun_disk_serves_and_tells_if_it_is_durable(ServedDisk *served,
                                                                const void *data)
{
    g_autofree char *directory = fixture_path(served->server->fixture, "begun");
    Tree base = disk_base(served->disk);
    g_autoptr(Disk) disk = NULL;
    fail_folder_syncs = true;
    assert_fails(disk_create(directory, &base, &error), TINE_ERROR_FAILED);
    assert_ok(disk = disk_begin(directory, &base, &error));
    g_autoptr(Client) client = server_attach(served->server, disk);
    assert_client_reads(client, served->content, MIB, 0);
    assert_fails(disk_wait_durable(disk, &error), TINE_ERROR_FAILED);
    fail_folder_syncs = false;
    assert_fails(disk_wait_durable(disk, &error), TINE_ERROR_FAILED);
    assert_fails(disk_flush(disk, &error), TINE_ERROR_FAILED);
    assert_ok(disk_wait_durable(served->disk, &error));
}

/* The reader comes to damage after the threads that read ahead of it, and leaves while they work.
 */
static void test_reading_ahead_changes_no_answer(ServedDisk *served, const void *data)
{
    Fixture *fixture = served->server->fixture;
    g_autofree uint8_t *content = random_bytes(16 * MIB);
    memset(content + 3 * MIB, 0, MIB + PAGE_BYTES);
    Tree base = fixture_put(fixture, content, 16 * MIB);
    const uint64_t spoiled = 9 * MIB, step = MIB / 8;
    fixture_damage(fixture, content + spoiled + 100, 32);
    served_restart_server(served);

    g_autoptr(Disk) disk = server_create_disk(served->server, "long", &base);
    g_autoptr(Client) client = server_attach(served->server, disk);
    assert_nbd(nbd_pwrite(client, memset(content + 6 * MIB, 'x', 5000), 5000, 6 * MIB, 0));
    g_autofree uint8_t *refused = g_malloc(step);
    for (uint64_t offset = 0; offset < 10 * MIB; offset += step) {
        if (offset == spoiled)
            g_assert_cmpint(nbd_pread(client, refused, step, offset, 0), <, 0);
        else
            assert_client_reads(client, content + offset, step, offset);
    }
}

static void test_a_rebase_leaves_no_overlay(ServedDisk *served, const void *data)
{
    served_write(served, "first", 0, 0);
    disk_seal(served->disk);
    served_write(served, "second", 3, 0);
    disk_seal(served->disk);
    Tree tree = server_commit(served->server, served->disk);
    assert_ok(disk_rebase(served->disk, &error));

    g_auto(GStrv) names = directory_list(disk_directory(served->disk));
    g_assert_cmpuint(g_strv_length(names), ==, 2);
    Tree base = disk_base(served->disk);
    g_assert_true(tree_equal(&base, &tree));
    assert_client_reads(served->client, served->content, MIB, 0);
}

static void test_an_interrupted_rebase_is_finished(ServedDisk *served, const void *data)
{
    g_autofree char *spent = fixture_path(served->server->fixture, "disk/overlay-1");
    g_autofree char *kept = fixture_path(served->server->fixture, "kept");
    served_write(served, "older", 0, 0);
    disk_seal(served->disk);
    served_write(served, "newer", 0, 0);
    disk_seal(served->disk);
    server_commit(served->server, served->disk);
    g_assert_no_errno(link(spent, kept));
    assert_ok(disk_rebase(served->disk, &error));
    g_assert_no_errno(link(kept, spent));

    served_restart_server(served);
    assert_client_reads(served->client, served->content, MIB, 0);
    disk_reopen(&served->disk);
    g_assert_false(g_file_test(spent, G_FILE_TEST_EXISTS));
}

static void test_damage_is_reported(ServedDisk *served, const void *data)
{
    served_write(served, "text", 0, LIBNBD_CMD_FLAG_FUA);
    disk_seal(served->disk);
    served_overwrite(served, "overlay-1", &(uint64_t){MIB}, 8, MIB + PAGE_BYTES + 8);
    g_autoptr(Ingest) ingest = ingest_new(served->server->fixture->store);
    assert_fails(disk_ingest(served->disk, ingest, &(Tree){0}, &error), TINE_ERROR_DAMAGED);
    served_restart_server(served);
    g_assert_cmpint(nbd_pread(served->client, (char[1]){0}, 1, 0, 0), <, 0);

    served_overwrite(served, "base", &(uint64_t){0}, 8, 20);
    assert_fails(disk_open(disk_directory(served->disk), &error), TINE_ERROR_DAMAGED);
}

static void test_an_export_serves_from_bind_to_remove(ServedDisk *served, const void *data)
{
    const char *exports = served->server->exports;
    g_autofree char *name = NULL;
    assert_ok(name = export_create(exports, MIB, &error));
    g_autoptr(Client) early = server_connect(served->server, name);
    g_assert_cmpint(nbd_get_size(early), ==, MIB);
    g_assert_cmpint(nbd_pwrite(early, "x", 1, 0, 0), <, 0);
    assert_nbd(nbd_flush(early, 0));

    assert_ok(export_bind(exports, name, served->disk, &error));
    assert_fails(export_bind(exports, name, served->disk, &error), TINE_ERROR_WRONG_STATE);
    assert_client_reads(early, served->content, MIB, 0);
    served_write(served, "seen through both", 77, 0);
    assert_client_reads(early, served->content, MIB, 0);

    assert_ok(export_remove(exports, name, &error));
    assert_ok(export_remove(exports, name, &error));
    g_assert_cmpint(nbd_pwrite(early, "x", 1, 0, 0), <, 0);
    g_assert_null(server_connect(served->server, name));
    assert_client_reads(served->client, served->content, MIB, 0);
}

static void test_wrong_arguments_are_refused(ServedDisk *served, const void *data)
{
    const char *exports = served->server->exports;
    g_autofree char *other = fixture_path(served->server->fixture, "other"), *name = NULL;
    Tree odd = tree_empty(1000), empty = tree_empty(MIB);
    assert_fails(disk_create(other, &odd, &error), TINE_ERROR_INVALID);
    assert_fails(disk_open(other, &error), TINE_ERROR_FILE_MISSING);
    assert_fails(disk_create(disk_directory(served->disk), &empty, &error), TINE_ERROR_FILE_EXISTS);
    assert_ok(name = export_create(exports, 2 * MIB, &error));
    assert_fails(export_bind(exports, name, served->disk, &error), TINE_ERROR_INVALID);
    assert_fails(export_remove(exports, "../disk", &error), TINE_ERROR_INVALID);
    g_assert_null(server_connect(served->server, "../disk/base"));
    assert_client_reads(served->client, served->content, MIB, 0);
}

static void test_a_new_disk_can_take_an_old_path(ServedDisk *served, const void *data)
{
    served_write(served, "old", 0, 0);
    assert_ok(disk_delete(disk_directory(served->disk), &error));
    Tree empty = tree_empty(MIB);
    g_autoptr(Disk) disk = server_create_disk(served->server, "disk", &empty);
    g_autoptr(Client) client = server_attach(served->server, disk);
    assert_client_reads(client, "\0\0\0", 3, 0);
}

static void test_a_client_may_vanish_in_mid_request(ServedDisk *served, const void *data)
{
    g_autofree uint8_t *buffer = g_malloc(MIB);
    for (int round = 0; round < 200; round++) {
        g_autoptr(Client) client = server_attach(served->server, served->disk);
        for (int i = 0; i < 16; i++)
            assert_nbd(nbd_aio_pread(client, buffer, MIB, 0, NBD_NULL_COMPLETION, 0));
    }
    assert_client_reads(served->client, served->content, MIB, 0);
}

static void test_a_huge_disk_costs_what_it_holds(ServedDisk *served, const void *data)
{
    Fixture *fixture = served->server->fixture;
    Tree empty = tree_empty(1024 * GIB);
    Tree base = fixture_update(fixture, &empty, &(uint64_t){123456789}, served->content, 1);
    g_autoptr(Disk) disk = server_create_disk(served->server, "huge", &base);
    g_autoptr(Client) client = server_attach(served->server, disk);
    assert_nbd(nbd_pwrite(client, "end", 3, empty.size_bytes - 3, 0));
    assert_client_reads(client, "end", 3, empty.size_bytes - 3);
    for (uint64_t offset = 0; offset < empty.size_bytes; offset += 2 * GIB)
        assert_nbd(nbd_trim(client, 2 * GIB, offset, 0));

    g_autofree char *overlay = fixture_path(fixture, "huge/overlay-1");
    struct stat status;
    g_assert_no_errno(stat(overlay, &status));
    g_assert_cmpuint(status.st_blocks * 512, <, MIB);
    disk_seal(disk);
    Tree tree = server_commit(served->server, disk);
    g_assert_true(tree_equal(&tree, &empty));
}

static void test_many_forks_are_served_at_once(ServedDisk *served, const void *data)
{
    Client *clients[150];
    Tree base = disk_base(served->disk);
    for (size_t i = 0; i < G_N_ELEMENTS(clients); i++) {
        g_autofree char *name = g_strdup_printf("fork-%zu", i);
        g_autoptr(Disk) disk = server_create_disk(served->server, name, &base);
        clients[i] = server_attach(served->server, disk);
        assert_nbd(nbd_pwrite(clients[i], &i, sizeof i, 0, 0));
    }
    for (size_t i = 0; i < G_N_ELEMENTS(clients); i++) {
        memcpy(served->content, &i, sizeof i);
        assert_client_reads(clients[i], served->content, 2 * PAGE_BYTES, 0);
        nbd_close(clients[i]);
    }
}

static void test_writes_in_flight_survive_a_rebase(ServedDisk *served, const void *data)
{
    for (int round = 0; round < 10; round++) {
        disk_seal(served->disk);
        server_commit(served->server, served->disk);
        g_autofree uint8_t *content = random_bytes(MIB);
        for (size_t offset = 0; offset < MIB; offset += 512) {
            assert_nbd(nbd_aio_pwrite(served->client, content + offset, 512, offset,
                                      NBD_NULL_COMPLETION, 0));
            if (offset == MIB / 32)
                assert_ok(disk_rebase(served->disk, &error));
        }
        while (nbd_aio_in_flight(served->client) > 0)
            assert_nbd(nbd_poll(served->client, -1));
        assert_client_reads(served->client, content, MIB, 0);
    }
}

static void change_at_random(ServedDisk *served)
{
    size_t unit = random_below(2) ? PAGE_BYTES : 1;
    size_t offset = random_below(MIB / unit) * unit;
    size_t size = (1 + random_below(MIN(MIB - offset, 40000) / unit)) * unit;
    size_t kind = random_below(4);
    g_autofree uint8_t *data = kind < 2 ? g_malloc0(size) : random_bytes(size);
    if (kind == 0)
        assert_nbd(nbd_trim(served->client, size, offset, 0));
    else if (kind == 1)
        assert_nbd(nbd_zero(served->client, size, offset, 0));
    else
        assert_nbd(nbd_pwrite(served->client, data, size, offset, 0));
    memcpy(served->content + offset, data, size);
}

/* The guest writes between the steps, and the engine dies after any of them. */
static void snapshot_at_random(ServedDisk *served)
{
    size_t steps = random_below(5);
    g_autofree uint8_t *sealed = g_memdup2(served->content, MIB);
    disk_seal(served->disk);
    change_at_random(served);
    if (steps == 1) {
        g_autoptr(Ingest) ingest = ingest_new(served->server->fixture->store);
        assert_ok(disk_ingest(served->disk, ingest, &(Tree){0}, &error));
    } else if (steps >= 2) {
        Tree tree = server_commit(served->server, served->disk);
        assert_tree_holds(served->server->fixture->store, &tree, sealed, MIB);
        change_at_random(served);
    }
    if (steps >= 3)
        assert_ok(disk_rebase(served->disk, &error));
    if (steps < 4)
        disk_reopen(&served->disk);
}

static void test_a_disk_agrees_with_a_model(ServedDisk *served, const void *data)
{
    for (int step = 0; step < 1500; step++) {
        size_t choice = random_below(100);
        if (choice < 90) {
            change_at_random(served);
        } else if (choice < 98) {
            snapshot_at_random(served);
        } else if (choice == 98) {
            served_restart_server(served);
        } else {
            assert_nbd(nbd_flush(served->client, 0));
            served_cut_power(served);
        }
        size_t offset = random_below(MIB - 100000);
        assert_client_reads(served->client, served->content + offset, 1 + random_below(100000),
                            offset);
    }
    assert_client_reads(served->client, served->content, MIB, 0);
}

static void add(const char *path, void (*test)(ServedDisk *served, const void *data))
{
    g_test_add(path, ServedDisk, NULL, served_set_up, test, served_tear_down);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    mounts_make_private();
    add("/disk/an-acknowledged-write-outlives-the-server",
        test_an_acknowledged_write_outlives_the_server);
    add("/disk/a-power-cut-keeps-what-was-flushed", test_a_power_cut_keeps_what_was_flushed);
    add("/disk/a-flush-with-nothing-to-do-syncs-nothing",
        test_a_flush_with_nothing_to_do_syncs_nothing);
    add("/disk/a-failed-sync-is-not-forgotten", test_a_failed_sync_is_not_forgotten);
    add("/disk/lost-writes-are-never-ingested", test_lost_writes_are_never_ingested);
    add("/disk/a-sync-that-was-cut-short-hides-no-failure",
        test_a_sync_that_was_cut_short_hides_no_failure);
    add("/disk/lost-writes-can-be-dropped", test_lost_writes_can_be_dropped);
    add("/disk/a-flush-needs-no-room", test_a_flush_needs_no_room);
    add("/disk/a-running-disk-of-the-first-release-keeps-its-writes",
        test_a_running_disk_of_the_first_release_keeps_its_writes);
    add("/disk/a-begun-disk-serves-and-tells-if-it-is-durable",
        test_a_begun_disk_serves_and_tells_if_it_is_durable);
    add("/disk/reading-ahead-changes-no-answer", test_reading_ahead_changes_no_answer);
    add("/disk/a-rebase-leaves-no-overlay", test_a_rebase_leaves_no_overlay);
    add("/disk/an-interrupted-rebase-is-finished", test_an_interrupted_rebase_is_finished);
    add("/disk/damage-is-reported", test_damage_is_reported);
    add("/disk/an-export-serves-from-bind-to-remove", test_an_export_serves_from_bind_to_remove);
    add("/disk/wrong-arguments-are-refused", test_wrong_arguments_are_refused);
    add("/disk/a-new-disk-can-take-an-old-path", test_a_new_disk_can_take_an_old_path);
    add("/disk/a-client-may-vanish-in-mid-request", test_a_client_may_vanish_in_mid_request);
    add("/disk/a-huge-disk-costs-what-it-holds", test_a_huge_disk_costs_what_it_holds);
    add("/disk/many-forks-are-served-at-once", test_many_forks_are_served_at_once);
    add("/disk/writes-in-flight-survive-a-rebase", test_writes_in_flight_survive_a_rebase);
    add("/disk/a-disk-agrees-with-a-model", test_a_disk_agrees_with_a_model);
    return g_test_run();
}
