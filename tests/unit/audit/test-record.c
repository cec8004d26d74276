/* The format, and inheritance. */
#include <stdatomic.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "cow-store/base/file.h"
#include "tests/unit/audit/fixture.h"

/* Stands in front of the C library's. The sync fails, and the file reads as zeros from there on. */
static _Atomic off_t lose_from;

int fdatasync(int fd) /* NOLINT(readability-inconsistent-declaration-parameter-name) */
{
    off_t start = atomic_exchange(&lose_from, 0), end = lseek(fd, 0, SEEK_END);
    if (start == 0)
        return (int)syscall(SYS_fdatasync, fd);
    g_assert_no_errno(ftruncate(fd, start));
    g_assert_no_errno(ftruncate(fd, end));
    errno = EIO;
    return -1;
}

static void note(Trail *trail, const char *action)
{
    trail_note_lifecycle(trail, action, NULL);
}

static void trail_overwrite(Trail *trail, const void *bytes, size_t size)
{
    g_autofree char *path = trail_path(trail, SUFFIX_TRAIL);
    g_assert_true(file_save(path, bytes, size, NULL));
}

static char *trail_load(Trail *trail, size_t *size)
{
    trail_position(trail);
    g_autofree char *path = trail_path(trail, SUFFIX_TRAIL);
    return file_load(path, size, NULL);
}

static void test_first_format_stays_readable(Fixture *fixture, const void *unused)
{
    static const char file[] = "\xc0\x0a\x07\x08\x01\x1a\x03\x6f\x6c\x64\xd1\x27\xa8\x79\xc0"
                               "\xc0\x12\x10\x08\xdb\xdc\xdb\xdd\x01\x82\x01\x09\x0a\x07"
                               "\x63\x72\x65\x61\x74\x65\x64\x01\x5d\x59\x9b\xc0";
    trail_overwrite(fixture->trail, file, sizeof file - 1);
    record_expect(fixture->trail, "old:created");
}

static void test_later_format_is_refused(Fixture *fixture, const void *unused)
{
    Audit__Header header = AUDIT__HEADER__INIT;
    header.version = ITEM_FORMAT_VERSION + 1;
    ByteQueue file = {0};
    item_encode(&file, &header.base);
    trail_overwrite(fixture->trail, byte_queue_front(&file), file.size);
    byte_queue_clear(&file);

    g_autoptr(GError) error = NULL;
    g_assert_null(
        audit_read_events(fixture->audit, trail_vm_id(fixture->trail), UINT64_MAX, &error));
    g_assert_error(error, TINE_ERROR, TINE_ERROR_UNSUPPORTED);
}

static void test_closing_loses_nothing(Fixture *fixture, const void *unused)
{
    for (int i = 0; i < 3; i++)
        trail_note_lookup(fixture->trail, "a.test", true, NULL);
    fixture_reopen(fixture);
    note(fixture->trail, "resumed");
    record_expect(fixture->trail, "main:a.test main:a.test+2 main:resumed");
}

static void test_torn_write_costs_only_itself(Fixture *fixture, const void *unused)
{
    note(fixture->trail, "created");
    uint64_t whole = trail_position(fixture->trail);
    note(fixture->trail, "stopped");
    size_t size;
    g_autofree char *file = trail_load(fixture->trail, &size);
    for (size_t cut = whole + 2; cut < size - 1; cut++) {
        trail_overwrite(fixture->trail, file, cut);
        fixture_reopen(fixture);
        record_expect(fixture->trail, "main:created");
        note(fixture->trail, "resumed");
        record_expect(fixture->trail, "main:created main:gap(3,* bytes) main:resumed");
    }
}

static void test_damage_is_reported(Fixture *fixture, const void *unused)
{
    /* The first byte of this letter has to be escaped in the file. */
    trail_note_lifecycle(fixture->trail, "created", "\u06c0");
    uint64_t end = trail_position(fixture->trail);
    note(fixture->trail, "stopped");
    size_t size;
    g_autofree char *file = trail_load(fixture->trail, &size);
    for (size_t i = 0; i < end; i++) {
        file[i] ^= 0x10;
        trail_overwrite(fixture->trail, file, size);
        fixture_reopen(fixture);
        record_expect(fixture->trail, "*gap(3,* bytes)*:stopped");
        file[i] ^= 0x10;
    }
}

static void test_refused_write_is_retried(Fixture *fixture, const void *unused)
{
    g_autofree char *path = trail_path(fixture->trail, SUFFIX_TRAIL);
    g_autofree char *aside = trail_path(fixture->trail, ".aside");
    trail_position(fixture->trail);
    g_assert_no_errno(rename(path, aside));
    g_assert_no_errno(symlink("/dev/full", path));
    note(fixture->trail, "created");

    uint64_t position;
    g_autoptr(GError) error = NULL;
    g_assert_false(trail_mark(fixture->trail, &position, &error));
    g_assert_error(error, TINE_ERROR, TINE_ERROR_EXHAUSTED);
    note(fixture->trail, "stopped");
    g_assert_no_errno(rename(aside, path));
    record_expect(fixture->trail, "main:created main:stopped");
}

static void test_fork_inherits_up_to_its_snapshot(Fixture *fixture, const void *unused)
{
    note(fixture->trail, "created");
    g_autoptr(Trail) child = fixture_fork(fixture, fixture->trail, "child");
    note(fixture->trail, "stopped");
    note(child, "forked");
    g_autoptr(Trail) grandchild = fixture_fork(fixture, child, "grandchild");
    note(child, "removed");
    note(grandchild, "forked");

    record_expect(fixture->trail, "main:created main:stopped");
    record_expect(child, "main:created child:forked child:removed");
    record_expect(grandchild, "main:created child:forked grandchild:forked");

    trail_discard(fixture->trail);
    record_expect(grandchild, ":gap(3,* bytes) child:forked grandchild:forked");
}

static void test_depth_costs_a_fork_nothing(Fixture *fixture, const void *unused)
{
    g_autoptr(Trail) last = trail_ref(fixture->trail);
    g_autoptr(GString) expected = g_string_new(NULL);
    for (int i = 0; i < 200; i++) {
        g_autoptr(Trail) parent = last;
        last = fixture_fork(fixture, parent, "fork");
        g_assert_cmpuint(trail_file_size(last, SUFFIX_TRAIL), <, 128);
        note(last, "forked");
        g_string_append(expected, " fork:forked");
    }
    record_expect(last, expected->str + 1);
}

static void test_running_commands_are_inherited(Fixture *fixture, const void *unused)
{
    Trail *trail = fixture->trail;
    Audit__Process process = AUDIT__PROCESS__INIT;
    process.id = 7;
    g_assert_true(trail_add_running(trail, &process));
    while (trail_position(trail) < 3UL * RUNNING_REACH_BYTES) {
        for (int i = 0; i < 500; i++)
            note(trail, "resumed");
        g_autoptr(Trail) child = fixture_fork(fixture, trail, "child");
        g_autoptr(Trail) grandchild = fixture_fork(fixture, child, "grandchild");
        g_autoptr(GArray) inherited = trail_list_running(grandchild);
        g_assert_cmpuint(inherited->len, ==, 1);
    }
    fixture_reopen(fixture);
    g_autoptr(GArray) running = trail_list_running(fixture->trail);
    g_assert_cmpuint(g_array_index(running, Audit__Process, 0).id, ==, 7);
}

static void test_a_name_means_its_latest_vm(Fixture *fixture, const void *unused)
{
    g_autoptr(Trail) second = fixture_fork(fixture, NULL, "main");
    g_autoptr(Trail) discarded = fixture_fork(fixture, NULL, "main");
    note(discarded, "created");
    trail_discard(discarded);
    g_autofree char *found = audit_find_name(fixture->audit, "main");
    g_assert_cmpstr(found, ==, trail_vm_id(second));
    g_assert_null(audit_find_name(fixture->audit, "other"));
}

static void test_failed_sync_is_retried(Fixture *fixture, const void *unused)
{
    note(fixture->trail, "created");
    lose_from = (off_t)trail_position(fixture->trail);
    note(fixture->trail, "resumed");
    trail_mark(fixture->trail, NULL, NULL); /* the writer's own sync may be the one to fail */
    g_assert_cmpint(lose_from, ==, 0);

    trail_position(fixture->trail);

    record_expect(fixture->trail, "main:created main:resumed");
}

static void test_text_is_valid_and_short(Fixture *fixture, const void *unused)
{
    g_autofree char *name = g_strnfill(100000, '\xc0');
    trail_note_lookup(fixture->trail, name, false, name);
    g_autofree char *summary = record_summarize(fixture->trail);
    g_assert_true(g_utf8_validate(summary, -1, NULL));
    g_assert_cmpuint(trail_position(fixture->trail), <, 2048);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    fixture_add_test("/format/first-stays-readable", test_first_format_stays_readable);
    fixture_add_test("/format/later-is-refused", test_later_format_is_refused);
    fixture_add_test("/format/closing-loses-nothing", test_closing_loses_nothing);
    fixture_add_test("/format/torn-write-costs-only-itself", test_torn_write_costs_only_itself);
    fixture_add_test("/format/damage-is-reported", test_damage_is_reported);
    fixture_add_test("/format/refused-write-is-retried", test_refused_write_is_retried);
    fixture_add_test("/format/failed-sync-is-retried", test_failed_sync_is_retried);
    fixture_add_test("/format/text-is-valid-and-short", test_text_is_valid_and_short);
    fixture_add_test("/fork/inherits-up-to-its-snapshot", test_fork_inherits_up_to_its_snapshot);
    fixture_add_test("/fork/depth-costs-nothing", test_depth_costs_a_fork_nothing);
    fixture_add_test("/fork/running-commands-are-inherited", test_running_commands_are_inherited);
    fixture_add_test("/find/a-name-means-its-latest-vm", test_a_name_means_its_latest_vm);
    return g_test_run();
}
