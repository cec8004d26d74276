#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "tests/unit/cow-store/served.h"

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
} Rig;

static void rig_set_up(Rig *rig, const void *data)
{
    rig->server = server_new();
    rig->content = random_bytes(MIB);
    Tree base = fixture_put(rig->server->fixture, rig->content, MIB);
    rig->disk = server_create_disk(rig->server, "disk", &base);
    rig->client = server_attach(rig->server, rig->disk);
}

static void rig_tear_down(Rig *rig, const void *data)
{
    nbd_close(rig->client);
    disk_free(rig->disk);
    g_free(rig->content);
    server_free(rig->server);
}

static void rig_restart_server(Rig *rig)
{
    server_kill_and_restart(rig->server);
    nbd_close(rig->client);
    rig->client = server_attach(rig->server, rig->disk);
}

static void rig_overwrite(const Rig *rig, const char *name, const void *data, size_t size,
                          uint64_t offset)
{
    g_autofree char *path = g_build_filename(disk_directory(rig->disk), name, NULL);
    auto_fd int fd = open(path, O_WRONLY | O_CLOEXEC);
    g_assert_true(file_write_at(fd, data, size, offset));
}

/* What a disk can tell of a power cut is that "live" is from another boot. */
static void rig_cut_power(Rig *rig)
{
    rig_overwrite(rig, "live", "another", 7, 0);
    rig_restart_server(rig);
    g_assert_cmpint(nbd_pread(rig->client, (char[1]){0}, 1, 0, 0), <, 0);
    disk_reopen(&rig->disk);
}

/* Writes text, and notes it in `rig->content`. */
static void rig_write(Rig *rig, const char *text, uint64_t offset, uint32_t flags)
{
    assert_nbd(nbd_pwrite(rig->client, text, strlen(text), offset, flags));
    memcpy(rig->content + offset, text,
           strlen(text)); /* NOLINT(bugprone-not-null-terminated-result) */
}

static void test_an_acknowledged_write_outlives_the_server(Rig *rig, const void *data)
{
    rig_write(rig, "across two pages", PAGE_BYTES - 5, 0);
    rig_restart_server(rig);
    assert_client_reads(rig->client, rig->content, MIB, 0);
}

static void test_a_power_cut_keeps_what_was_flushed(Rig *rig, const void *data)
{
    for (uint64_t way = 0; way < 3; way++) {
        rig_write(rig, "sealed", (10 + way) * PAGE_BYTES, 0);
        disk_seal(rig->disk);
        rig_write(rig, "active", way * PAGE_BYTES, way == 0 ? LIBNBD_CMD_FLAG_FUA : 0);
        if (way == 1) {
            rig_restart_server(rig);
            assert_nbd(nbd_flush(rig->client, 0));
        } else if (way == 2) {
            assert_ok(disk_flush(rig->disk, &error));
        }
        /* The page may not have reached the platter, so it must not be trusted. */
        assert_nbd(nbd_pwrite(rig->client, "unflushed", 9, MIB / 2, 0));
        rig_cut_power(rig);
        assert_client_reads(rig->client, rig->content, MIB, 0);
    }
}

static void test_a_flush_with_nothing_to_do_syncs_nothing(Rig *rig, const void *data)
{
    rig_write(rig, "flushed by the server", 0, LIBNBD_CMD_FLAG_FUA);
    sync_count = 0;
    assert_ok(disk_flush(rig->disk, &error));
    disk_seal(rig->disk);
    g_assert_cmpuint(sync_count, ==, 0);

    rig_write(rig, "not flushed", 0, 0);
    assert_ok(disk_flush(rig->disk, &error));
    g_assert_cmpuint(sync_count, >, 0);
}

static void test_a_failed_sync_is_not_forgotten(Rig *rig, const void *data)
{
    rig_write(rig, "perhaps lost", 0, 0);
    fail_next_sync = true;
    assert_fails(disk_flush(rig->disk, &error), TINE_ERROR_DAMAGED);
    g_assert_cmpint(nbd_flush(rig->client, 0), <, 0);
    g_assert_cmpint(nbd_pread(rig->client, (char[1]){0}, 1, 0, 0), <, 0);
}

static void assert_ingest_refused(Rig *rig)
{
    disk_seal(rig->disk);
    g_autoptr(Ingest) ingest = ingest_new(rig->server->fixture->store);
    assert_fails(disk_ingest(rig->disk, ingest, &(Tree){0}, &error), TINE_ERROR_DAMAGED);
}

/* Nobody has flushed, so only the ingest can find out. Later syncs succeed. */
static void test_lost_writes_are_never_ingested(Rig *rig, const void *data)
{
    rig_write(rig, "lost", 0, 0);
    fail_next_sync = true;
    assert_ingest_refused(rig);

    rig_restart_server(rig);
    disk_reopen(&rig->disk);
    assert_ingest_refused(rig);
}

/* Whether the flush of another process fails. */
static bool flush_fails_elsewhere(Rig *rig, bool *mishap)
{
    pid_t child = fork();
    if (child == 0) {
        *mishap = true;
        _exit(disk_flush(rig->disk, NULL) ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    int status;
    g_assert_no_errno(waitpid(child, &status, 0));
    return status != 0;
}

static void test_a_sync_that_was_cut_short_hides_no_failure(Rig *rig, const void *data)
{
    rig_write(rig, "written back", 0, 0);
    g_assert_false(flush_fails_elsewhere(rig, &die_in_sync));
    assert_ok(disk_flush(rig->disk, &error));

    rig_write(rig, "another file's failure does not concern it", 0, 0);
    g_assert_false(flush_fails_elsewhere(rig, &file_system_has_failed));

    rig_write(rig, "lost", 0, 0);
    g_assert_false(flush_fails_elsewhere(rig, &die_in_sync));
    g_assert_true(flush_fails_elsewhere(rig, &file_system_has_failed));
    assert_ingest_refused(rig);
}

static void test_lost_writes_can_be_dropped(Rig *rig, const void *data)
{
    rig_write(rig, "flushed", 0, LIBNBD_CMD_FLAG_FUA);
    assert_nbd(nbd_pwrite(rig->client, "lost", 4, MIB / 2, 0));
    rig_overwrite(rig, "overlay-1", (char[PAGE_BYTES]){0}, PAGE_BYTES, MIB / 2);
    fail_next_sync = true;
    assert_ingest_refused(rig);

    assert_ok(disk_drop_unflushed(rig->disk, &error));

    rig_write(rig, "later", PAGE_BYTES, LIBNBD_CMD_FLAG_FUA);
    assert_client_reads(rig->client, rig->content, MIB, 0);
    disk_seal(rig->disk);
    Tree tree = server_commit(rig->server, rig->disk);
    assert_tree_holds(rig->server->fixture->store, &tree, rig->content, MIB);
}

static void test_a_flush_needs_no_room(Rig *rig, const void *data)
{
    g_autofree char *small = fixture_path(rig->server->fixture, "small");
    g_assert_no_errno(mkdir(small, 0700));
    g_assert_no_errno(mount("tmpfs", small, "tmpfs", 0, "size=64k"));
    Tree base = disk_base(rig->disk);
    g_autoptr(Disk) disk = server_create_disk(rig->server, "small/disk", &base);
    g_autoptr(Client) client = server_attach(rig->server, disk);
    uint64_t offset = 0;
    while (nbd_pwrite(client, rig->content, PAGE_BYTES, offset, 0) == 0)
        offset += PAGE_BYTES;
    g_assert_cmpint(nbd_get_errno(), ==, ENOSPC);
    g_assert_cmpuint(offset, >, 0);

    assert_ok(disk_flush(disk, &error));

    g_assert_no_errno(umount2(small, MNT_DETACH));
}

static void test_a_running_disk_of_the_first_release_keeps_its_writes(Rig *rig, const void *data)
{
    rig_write(rig, "not flushed", 0, 0);
    g_autofree char *live = fixture_path(rig->server->fixture, "disk/live");
    g_assert_no_errno(truncate(live, 80));

    disk_reopen(&rig->disk);
    rig_restart_server(rig);

    assert_client_reads(rig->client, rig->content, MIB, 0);
}

static void test_a_begun_disk_serves_and_tells_if_it_settled(Rig *rig, const void *data)
{
    g_autofree char *directory = fixture_path(rig->server->fixture, "begun");
    Tree base = disk_base(rig->disk);
    g_autoptr(Disk) disk = NULL;
    fail_folder_syncs = true;
    assert_fails(disk_create(directory, &base, &error), TINE_ERROR_FAILED);
    assert_ok(disk = disk_begin(directory, &base, &error));
    g_autoptr(Client) client = server_attach(rig->server, disk);
    assert_client_reads(client, rig->content, MIB, 0);
    assert_fails(disk_settle(disk, &error), TINE_ERROR_FAILED);
    fail_folder_syncs = false;
    assert_fails(disk_settle(disk, &error), TINE_ERROR_FAILED);
    assert_fails(disk_flush(disk, &error), TINE_ERROR_FAILED);
    assert_ok(disk_settle(rig->disk, &error));
}

/* The reader comes to damage after the threads that read ahead of it, and leaves while they work.
 */
static void test_reading_ahead_changes_no_answer(Rig *rig, const void *data)
{
    Fixture *fixture = rig->server->fixture;
    g_autofree uint8_t *content = random_bytes(16 * MIB);
    memset(content + 3 * MIB, 0, MIB + PAGE_BYTES);
    Tree base = fixture_put(fixture, content, 16 * MIB);
    const uint64_t spoiled = 9 * MIB, step = MIB / 8;
    fixture_damage(fixture, content + spoiled + 100, 32);
    rig_restart_server(rig);

    g_autoptr(Disk) disk = server_create_disk(rig->server, "long", &base);
    g_autoptr(Client) client = server_attach(rig->server, disk);
    assert_nbd(nbd_pwrite(client, memset(content + 6 * MIB, 'x', 5000), 5000, 6 * MIB, 0));
    g_autofree uint8_t *refused = g_malloc(step);
    for (uint64_t offset = 0; offset < 10 * MIB; offset += step) {
        if (offset == spoiled)
            g_assert_cmpint(nbd_pread(client, refused, step, offset, 0), <, 0);
        else
            assert_client_reads(client, content + offset, step, offset);
    }
}

static void test_a_rebase_leaves_no_overlay(Rig *rig, const void *data)
{
    rig_write(rig, "first", 0, 0);
    disk_seal(rig->disk);
    rig_write(rig, "second", 3, 0);
    disk_seal(rig->disk);
    Tree tree = server_commit(rig->server, rig->disk);
    assert_ok(disk_rebase(rig->disk, &error));

    g_auto(GStrv) names = directory_list(disk_directory(rig->disk));
    g_assert_cmpuint(g_strv_length(names), ==, 2);
    Tree base = disk_base(rig->disk);
    g_assert_true(tree_equal(&base, &tree));
    assert_client_reads(rig->client, rig->content, MIB, 0);
}

static void test_an_interrupted_rebase_is_finished(Rig *rig, const void *data)
{
    g_autofree char *spent = fixture_path(rig->server->fixture, "disk/overlay-1");
    g_autofree char *kept = fixture_path(rig->server->fixture, "kept");
    rig_write(rig, "older", 0, 0);
    disk_seal(rig->disk);
    rig_write(rig, "newer", 0, 0);
    disk_seal(rig->disk);
    server_commit(rig->server, rig->disk);
    g_assert_no_errno(link(spent, kept));
    assert_ok(disk_rebase(rig->disk, &error));
    g_assert_no_errno(link(kept, spent));

    rig_restart_server(rig);
    assert_client_reads(rig->client, rig->content, MIB, 0);
    disk_reopen(&rig->disk);
    g_assert_false(g_file_test(spent, G_FILE_TEST_EXISTS));
}

static void test_damage_is_reported(Rig *rig, const void *data)
{
    rig_write(rig, "text", 0, LIBNBD_CMD_FLAG_FUA);
    disk_seal(rig->disk);
    rig_overwrite(rig, "overlay-1", &(uint64_t){MIB}, 8, MIB + PAGE_BYTES + 8);
    g_autoptr(Ingest) ingest = ingest_new(rig->server->fixture->store);
    assert_fails(disk_ingest(rig->disk, ingest, &(Tree){0}, &error), TINE_ERROR_DAMAGED);
    rig_restart_server(rig);
    g_assert_cmpint(nbd_pread(rig->client, (char[1]){0}, 1, 0, 0), <, 0);

    rig_overwrite(rig, "base", &(uint64_t){0}, 8, 20);
    assert_fails(disk_open(disk_directory(rig->disk), &error), TINE_ERROR_DAMAGED);
}

static void test_an_export_serves_from_bind_to_remove(Rig *rig, const void *data)
{
    const char *exports = rig->server->exports;
    g_autofree char *name = NULL;
    assert_ok(name = export_create(exports, MIB, &error));
    g_autoptr(Client) early = server_connect(rig->server, name);
    g_assert_cmpint(nbd_get_size(early), ==, MIB);
    g_assert_cmpint(nbd_pwrite(early, "x", 1, 0, 0), <, 0);
    assert_nbd(nbd_flush(early, 0));

    assert_ok(export_bind(exports, name, rig->disk, &error));
    assert_fails(export_bind(exports, name, rig->disk, &error), TINE_ERROR_WRONG_STATE);
    assert_client_reads(early, rig->content, MIB, 0);
    rig_write(rig, "seen through both", 77, 0);
    assert_client_reads(early, rig->content, MIB, 0);

    assert_ok(export_remove(exports, name, &error));
    assert_ok(export_remove(exports, name, &error));
    g_assert_cmpint(nbd_pwrite(early, "x", 1, 0, 0), <, 0);
    g_assert_null(server_connect(rig->server, name));
    assert_client_reads(rig->client, rig->content, MIB, 0);
}

static void test_wrong_arguments_are_refused(Rig *rig, const void *data)
{
    const char *exports = rig->server->exports;
    g_autofree char *other = fixture_path(rig->server->fixture, "other"), *name = NULL;
    Tree odd = tree_empty(1000), empty = tree_empty(MIB);
    assert_fails(disk_create(other, &odd, &error), TINE_ERROR_INVALID);
    assert_fails(disk_open(other, &error), TINE_ERROR_FILE_MISSING);
    assert_fails(disk_create(disk_directory(rig->disk), &empty, &error), TINE_ERROR_FILE_EXISTS);
    assert_ok(name = export_create(exports, 2 * MIB, &error));
    assert_fails(export_bind(exports, name, rig->disk, &error), TINE_ERROR_INVALID);
    assert_fails(export_remove(exports, "../disk", &error), TINE_ERROR_INVALID);
    g_assert_null(server_connect(rig->server, "../disk/base"));
    assert_client_reads(rig->client, rig->content, MIB, 0);
}

static void test_a_new_disk_can_take_an_old_path(Rig *rig, const void *data)
{
    rig_write(rig, "old", 0, 0);
    assert_ok(disk_delete(disk_directory(rig->disk), &error));
    Tree empty = tree_empty(MIB);
    g_autoptr(Disk) disk = server_create_disk(rig->server, "disk", &empty);
    g_autoptr(Client) client = server_attach(rig->server, disk);
    assert_client_reads(client, "\0\0\0", 3, 0);
}

static void test_a_client_may_vanish_in_mid_request(Rig *rig, const void *data)
{
    g_autofree uint8_t *buffer = g_malloc(MIB);
    for (int round = 0; round < 200; round++) {
        g_autoptr(Client) client = server_attach(rig->server, rig->disk);
        for (int i = 0; i < 16; i++)
            assert_nbd(nbd_aio_pread(client, buffer, MIB, 0, NBD_NULL_COMPLETION, 0));
    }
    assert_client_reads(rig->client, rig->content, MIB, 0);
}

static void test_a_huge_disk_costs_what_it_holds(Rig *rig, const void *data)
{
    Fixture *fixture = rig->server->fixture;
    Tree empty = tree_empty(1024 * GIB);
    Tree base = fixture_update(fixture, &empty, &(uint64_t){123456789}, rig->content, 1);
    g_autoptr(Disk) disk = server_create_disk(rig->server, "huge", &base);
    g_autoptr(Client) client = server_attach(rig->server, disk);
    assert_nbd(nbd_pwrite(client, "end", 3, empty.size_bytes - 3, 0));
    assert_client_reads(client, "end", 3, empty.size_bytes - 3);
    for (uint64_t offset = 0; offset < empty.size_bytes; offset += 2 * GIB)
        assert_nbd(nbd_trim(client, 2 * GIB, offset, 0));

    g_autofree char *overlay = fixture_path(fixture, "huge/overlay-1");
    struct stat status;
    g_assert_no_errno(stat(overlay, &status));
    g_assert_cmpuint(status.st_blocks * 512, <, MIB);
    disk_seal(disk);
    Tree tree = server_commit(rig->server, disk);
    g_assert_true(tree_equal(&tree, &empty));
}

static void test_many_forks_are_served_at_once(Rig *rig, const void *data)
{
    Client *clients[150];
    Tree base = disk_base(rig->disk);
    for (size_t i = 0; i < G_N_ELEMENTS(clients); i++) {
        g_autofree char *name = g_strdup_printf("fork-%zu", i);
        g_autoptr(Disk) disk = server_create_disk(rig->server, name, &base);
        clients[i] = server_attach(rig->server, disk);
        assert_nbd(nbd_pwrite(clients[i], &i, sizeof i, 0, 0));
    }
    for (size_t i = 0; i < G_N_ELEMENTS(clients); i++) {
        memcpy(rig->content, &i, sizeof i);
        assert_client_reads(clients[i], rig->content, 2 * PAGE_BYTES, 0);
        nbd_close(clients[i]);
    }
}

static void test_writes_in_flight_survive_a_rebase(Rig *rig, const void *data)
{
    for (int round = 0; round < 10; round++) {
        disk_seal(rig->disk);
        server_commit(rig->server, rig->disk);
        g_autofree uint8_t *content = random_bytes(MIB);
        for (size_t offset = 0; offset < MIB; offset += 512) {
            assert_nbd(
                nbd_aio_pwrite(rig->client, content + offset, 512, offset, NBD_NULL_COMPLETION, 0));
            if (offset == MIB / 32)
                assert_ok(disk_rebase(rig->disk, &error));
        }
        while (nbd_aio_in_flight(rig->client) > 0)
            assert_nbd(nbd_poll(rig->client, -1));
        assert_client_reads(rig->client, content, MIB, 0);
    }
}

static void change_at_random(Rig *rig)
{
    size_t unit = random_below(2) ? PAGE_BYTES : 1;
    size_t offset = random_below(MIB / unit) * unit;
    size_t size = (1 + random_below(MIN(MIB - offset, 40000) / unit)) * unit;
    size_t kind = random_below(4);
    g_autofree uint8_t *data = kind < 2 ? g_malloc0(size) : random_bytes(size);
    if (kind == 0)
        assert_nbd(nbd_trim(rig->client, size, offset, 0));
    else if (kind == 1)
        assert_nbd(nbd_zero(rig->client, size, offset, 0));
    else
        assert_nbd(nbd_pwrite(rig->client, data, size, offset, 0));
    memcpy(rig->content + offset, data, size);
}

/* The guest writes between the steps, and the engine dies after any of them. */
static void snapshot_at_random(Rig *rig)
{
    size_t steps = random_below(5);
    g_autofree uint8_t *sealed = g_memdup2(rig->content, MIB);
    disk_seal(rig->disk);
    change_at_random(rig);
    if (steps == 1) {
        g_autoptr(Ingest) ingest = ingest_new(rig->server->fixture->store);
        assert_ok(disk_ingest(rig->disk, ingest, &(Tree){0}, &error));
    } else if (steps >= 2) {
        Tree tree = server_commit(rig->server, rig->disk);
        assert_tree_holds(rig->server->fixture->store, &tree, sealed, MIB);
        change_at_random(rig);
    }
    if (steps >= 3)
        assert_ok(disk_rebase(rig->disk, &error));
    if (steps < 4)
        disk_reopen(&rig->disk);
}

static void test_a_disk_agrees_with_a_model(Rig *rig, const void *data)
{
    for (int step = 0; step < 1500; step++) {
        size_t choice = random_below(100);
        if (choice < 90) {
            change_at_random(rig);
        } else if (choice < 98) {
            snapshot_at_random(rig);
        } else if (choice == 98) {
            rig_restart_server(rig);
        } else {
            assert_nbd(nbd_flush(rig->client, 0));
            rig_cut_power(rig);
        }
        size_t offset = random_below(MIB - 100000);
        assert_client_reads(rig->client, rig->content + offset, 1 + random_below(100000), offset);
    }
    assert_client_reads(rig->client, rig->content, MIB, 0);
}

static void add(const char *path, void (*test)(Rig *rig, const void *data))
{
    g_test_add(path, Rig, NULL, rig_set_up, test, rig_tear_down);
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
    add("/disk/a-begun-disk-serves-and-tells-if-it-settled",
        test_a_begun_disk_serves_and_tells_if_it_settled);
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
