#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/statvfs.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "cow-store/store/index.h"
#include "cow-store/store/objects.h"
#include "tests/unit/cow-store/server.h"
#include "tests/unit/cow-store/space.h"

static uint64_t compact(Fixture *fixture)
{
    uint64_t returned_bytes;
    assert_ok(store_compact(fixture->store, NULL, &returned_bytes, &error));
    return returned_bytes;
}

static void test_compaction_gives_space_back_while_a_disk_is_served(void)
{
    g_autoptr(Server) server = server_new();
    Fixture *fixture = server->fixture;
    g_autofree uint8_t *data = random_bytes(10 * MIB);
    fixture_put(fixture, data + 2 * MIB, 8 * MIB);
    Tree kept = fixture_put(fixture, data, 2 * MIB);
    g_autoptr(Pin) pin = pin_new(fixture->store, &kept, 1);
    g_autoptr(Disk) disk = server_create_disk(server, "disk", &kept);
    g_autoptr(Client) client = server_attach(server, disk);
    assert_client_reads(client, data, PAGE_BYTES, 0);

    fixture_collect(fixture);
    g_assert_cmpuint(compact(fixture), >, 8 * MIB);

    g_assert_cmpuint(fixture_bytes_on_disk(fixture), <, 2 * MIB + MIB / 4);
    assert_client_reads(client, data, 2 * MIB, 0);
    Tree later = fixture_put(fixture, data + 2 * MIB, 4 * MIB);
    g_autoptr(Disk) later_disk = server_create_disk(server, "later", &later);
    g_autoptr(Client) later_client = server_attach(server, later_disk);
    assert_client_reads(later_client, data + 2 * MIB, 4 * MIB, 0);
    assert_tree_survives(fixture, &kept, data);
}

static void test_compaction_spares_what_a_reader_still_sees(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autofree uint8_t *data = random_bytes(MIB);
    fixture_put(fixture, data, MIB);
    g_autoptr(Transaction) reader = transaction_begin_read(store_database(fixture->store), NULL);

    fixture_collect(fixture);
    g_assert_cmpuint(compact(fixture), <, MIB / 8);

    StoredFrame stored;
    auto_pages void *content = pages_new(FRAME_CONTENT_BYTES / PAGE_BYTES);
    g_assert_cmpint(frame_table_get(reader, 1, &stored), ==, MDB_SUCCESS);
    g_assert_true(frame_verify(&stored.frame, content));
    g_clear_pointer(&reader, transaction_free);
    g_assert_cmpuint(compact(fixture), >, MIB);
}

static uint64_t resident_file_bytes(void)
{
    g_autofree char *status = NULL;
    assert_ok(g_file_get_contents("/proc/self/status", &status, NULL, &error));
    uint64_t kib = 0;
    for (const char *const *key = (const char *[]){"RssFile:", "RssShmem:", NULL}; *key; key++)
        kib += g_ascii_strtoull(strstr(status, *key) + strlen(*key), NULL, 10);
    return kib * 1024;
}

static void test_a_collection_does_not_leave_the_store_resident(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autofree uint8_t *data = random_bytes(16 * MIB);
    Tree kept = fixture_put(fixture, data, 16 * MIB);
    g_autoptr(Pin) pin = pin_new(fixture->store, &kept, 1);
    assert_tree_holds(fixture->store, &kept, data, 16 * MIB);
    uint64_t before = resident_file_bytes();

    fixture_collect(fixture);

    g_assert_cmpuint(resident_file_bytes(), <, before - 8 * MIB);
    assert_tree_holds(fixture->store, &kept, data, 16 * MIB);
}

static void test_usage_tells_shared_from_exclusive(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autofree uint8_t *data = random_bytes(4 * MIB);
    memset(data + 3 * MIB, 0, MIB);
    Tree first = fixture_put(fixture, data, 2 * MIB);
    Tree second = fixture_put(fixture, data + MIB, 3 * MIB);
    g_autoptr(GPtrArray) owners = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
    for (int i = 0; i < 3; i++)
        g_ptr_array_add(owners, g_array_new(false, false, sizeof(Tree)));
    g_array_append_vals(owners->pdata[0], (Tree[]){first, first}, 2);
    g_array_append_vals(owners->pdata[1], &second, 1);

    Usage usages[3], total;
    g_autoptr(Marker) marker = marker_begin(fixture->store, NULL, NULL);
    assert_ok(space_measure(marker, owners, usages, &total, &error));
    g_clear_pointer(&marker, marker_free);

    g_assert_cmpuint(usages[0].logical_bytes, ==, 4 * MIB);
    g_assert_cmpuint(usages[1].logical_bytes, ==, 2 * MIB);
    for (int i = 0; i < 2; i++) {
        g_assert_cmpfloat_with_epsilon((double)usages[i].stored_bytes / MIB, 2, 0.05);
        g_assert_cmpfloat_with_epsilon((double)usages[i].exclusive_bytes / MIB, 1, 0.05);
    }
    g_assert_true(bytes_are_zero(&usages[2], sizeof(Usage)));
    g_assert_cmpuint(total.stored_bytes, ==, usages[0].exclusive_bytes + usages[1].stored_bytes);
    g_autoptr(Pin) pin = pin_new(fixture->store, &second, 1);
    g_assert_cmpfloat_with_epsilon((double)fixture_collect(fixture).freed_bytes,
                                   (double)usages[0].exclusive_bytes, PAGE_BYTES);
}

/* The commit of `size` bytes fails, with `cause` in its message. */
static void assert_no_room(Fixture *fixture, const void *data, size_t size, const char *cause)
{
    g_autoptr(Ingest) ingest = ingest_new(fixture->store);
    assert_ok(tree_from_bytes(ingest, data, size, &(Tree){0}, &error));
    g_autoptr(GError) error = NULL;
    g_assert_false(records_commit(fixture->store, NULL, ingest, &error));
    g_assert_error(error, TINE_ERROR, TINE_ERROR_EXHAUSTED);
    g_assert_nonnull(strstr(error->message, cause));
}

static void records_change(Fixture *fixture)
{
    g_autoptr(RecordBatch) batch = record_batch_new();
    g_autofree uint8_t *value = random_bytes(MIB / 8);
    record_batch_put(batch, "vm", "stopped", value, MIB / 8);
    record_batch_delete(batch, "vm", "removed");
    assert_ok(records_commit(fixture->store, batch, NULL, &error));
}

static void test_the_quota_refuses_only_new_pages(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autofree uint8_t *data = random_bytes(4 * MIB);
    store_set_quota(fixture->store, 3 * MIB);
    fixture_put(fixture, data, 2 * MIB);
    assert_no_room(fixture, data + 2 * MIB, 2 * MIB, "quota of 3 MiB");

    store_set_quota(fixture->store, MIB);
    fixture_put(fixture, data, 2 * MIB);
    records_change(fixture);
    fixture_collect(fixture);

    store_set_quota(fixture->store, 3 * MIB);
    Tree retried = fixture_put(fixture, data + 2 * MIB, 2 * MIB);
    assert_tree_survives(fixture, &retried, data + 2 * MIB);
}

static uint64_t free_bytes(const Fixture *fixture)
{
    struct statvfs status;
    g_assert_no_errno(statvfs(fixture->directory, &status));
    return status.f_bavail * status.f_frsize;
}

/* As a guest's overlay does. */
static void take_all_room(const Fixture *fixture)
{
    g_autofree char *path = fixture_path(fixture, "store/filler");
    auto_fd int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    static const char block[PAGE_BYTES];
    while (file_write(fd, block, sizeof block))
        continue;
    g_assert_cmpuint(free_bytes(fixture), ==, 0);
}

static void test_on_a_full_disk_removing_and_collecting_work(void)
{
    enum {
        BYTES = 24 * MIB /* what survives of it is more than the reserve */
    };
    g_autoptr(Fixture) fixture = fixture_new();
    fixture_move_to_small_disk(fixture, "size=44m");
    g_autofree uint8_t *data = random_bytes(BYTES), *more = random_bytes(4 * MIB);
    fixture_put(fixture, data, BYTES);
    for (size_t offset = 0; offset < BYTES; offset += 4 * PAGE_BYTES)
        memset(data + offset, 0, PAGE_BYTES);
    Tree kept = fixture_put(fixture, data, BYTES);

    uint64_t room = free_bytes(fixture);
    assert_no_room(fixture, more, 4 * MIB, "is full");
    g_assert_cmpuint(free_bytes(fixture), ==, room);
    take_all_room(fixture);
    fixture_reopen(fixture);
    records_change(fixture);
    take_all_room(fixture);
    g_autoptr(Pin) pin = pin_new(fixture->store, &kept, 1);
    g_assert_cmpuint(fixture_collect(fixture).freed_bytes, >, BYTES / 4);

    Tree retried = fixture_put(fixture, more, 4 * MIB);
    assert_tree_holds(fixture->store, &retried, more, 4 * MIB);
    assert_tree_survives(fixture, &kept, data);
    g_assert_no_errno(umount2(fixture->directory, MNT_DETACH));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    mounts_make_private();
    g_test_add_func("/space/compaction-gives-space-back-while-a-disk-is-served",
                    test_compaction_gives_space_back_while_a_disk_is_served);
    g_test_add_func("/space/compaction-spares-what-a-reader-still-sees",
                    test_compaction_spares_what_a_reader_still_sees);
    g_test_add_func("/space/a-collection-does-not-leave-the-store-resident",
                    test_a_collection_does_not_leave_the_store_resident);
    g_test_add_func("/space/usage-tells-shared-from-exclusive",
                    test_usage_tells_shared_from_exclusive);
    g_test_add_func("/space/the-quota-refuses-only-new-pages",
                    test_the_quota_refuses_only_new_pages);
    g_test_add_func("/space/on-a-full-disk-removing-and-collecting-work",
                    test_on_a_full_disk_removing_and_collecting_work);
    return g_test_run();
}
