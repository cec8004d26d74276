/* format-1.tar.gz is a store and a disk as the first release wrote them. Every later release must
 * read it: never write it again, and never change what is expected of it. A new format gets a file
 * and a test of its own. */
#include <string.h>

#include "cow-store/base/file.h"
#include "tests/unit/snapshot/home.h"

/* Page N reads "WORD N", and then zeros. Every fifth is all zeros. */
static uint8_t *pattern_new(const char *word, size_t size)
{
    uint8_t *bytes = g_malloc0(size + PAGE_BYTES);
    for (size_t page = 0; page * PAGE_BYTES < size; page++)
        if (page % 5 != 4)
            g_snprintf((char *)bytes + page * PAGE_BYTES, PAGE_BYTES, "%s %zu", word, page);
    return bytes;
}

static void assert_pattern(Home *home, const Record__Tree *record, const char *word, size_t size)
{
    Tree tree = tree_from_record(record);
    g_autofree uint8_t *expected = pattern_new(word, size);
    assert_tree_holds(home->fixture->store, &tree, expected, size);
}

static void assert_boot(Home *home, const Record__Boot *boot)
{
    assert_pattern(home, boot->kernel, "kernel", 10000);
    assert_pattern(home, boot->initramfs, "initramfs", 100);
    g_assert_cmpstr(boot->command_line, ==, "root=/dev/vda");
}

static void assert_guest(Home *home, const Record__Profile *profile, const Record__Content *content,
                         const char *memory, size_t pages)
{
    g_assert_cmpuint(profile->cpus, ==, 2);
    g_assert_cmpint(profile->accelerator, ==, RECORD__ACCELERATOR__ACCELERATOR_TCG);
    g_assert_cmpstr(profile->machine_type, ==, "pc-i440fx-7.2");
    assert_boot(home, profile->boot);
    assert_pattern(home, content->disk, "disk", 40 * PAGE_BYTES);
    assert_pattern(home, content->memory, memory, pages * PAGE_BYTES);
    assert_pattern(home, content->devices, "devices", 5000);
    assert_pattern(home, content->network, "network", 50);
}

/* Its overlay has three pages written, and one trimmed. It is from another boot of the host. */
static void assert_live_disk(Home *home, const char *id)
{
    g_autofree uint8_t *expected = pattern_new("base", 20 * PAGE_BYTES);
    g_autofree uint8_t *written = pattern_new("overlay", 3 * PAGE_BYTES);
    memcpy(expected + 2 * PAGE_BYTES, written, 3 * PAGE_BYTES);
    memset(expected + 10 * PAGE_BYTES, 0, PAGE_BYTES);

    g_autofree char *directory = g_build_filename(home->disks, id, NULL);
    g_autoptr(Disk) disk = NULL;
    g_autoptr(Ingest) ingest = ingest_new(home->fixture->store);
    Tree tree;
    assert_ok(disk = disk_open(directory, &error));
    assert_ok(disk_ingest(disk, ingest, &tree, &error));
    assert_ok(records_commit(home->fixture->store, NULL, ingest, &error));
    assert_tree_holds(home->fixture->store, &tree, expected, 20 * PAGE_BYTES);
}

static void assert_everything(Home *home)
{
    assert_home_sound(home);
    g_autoptr(GPtrArray) entries = catalog_list(home->catalog, KIND_ANY);
    const char *names[] = {"image", "snapshot", "suspended", "stopped"};
    g_assert_cmpuint(entries->len, ==, G_N_ELEMENTS(names));
    for (size_t i = 0; i < entries->len; i++)
        g_assert_cmpstr(((Entry *)entries->pdata[i])->name, ==, names[i]);
    Entry *image = entries->pdata[0], *snapshot = entries->pdata[1];
    Entry *suspended = entries->pdata[2], *stopped = entries->pdata[3];

    assert_boot(home, image->image->boot);
    assert_pattern(home, image->image->disk, "disk", 40 * PAGE_BYTES);
    assert_guest(home, snapshot->snapshot->profile, snapshot->snapshot->content, "memory", 300);
    g_assert_cmpstr(snapshot->labels[0]->value, ==, "red");
    g_assert_cmpint(suspended->vm->state, ==, RECORD__STATE__STATE_SUSPENDED);
    g_assert_cmpstr(suspended->parent, ==, snapshot->id);
    assert_guest(home, suspended->vm->profile, suspended->vm->content, "suspended", 20);
    g_assert_cmpint(stopped->vm->state, ==, RECORD__STATE__STATE_STOPPED);
    assert_live_disk(home, stopped->vm->disk_id);
}

static void test_a_store_of_the_first_format_is_read_whole(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_clear_pointer(&fixture->store, store_free);
    assert_ok(path_remove(fixture->directory, &error));
    char *argv[] = {"tar", "-xzf", (char *)g_getenv("FORMAT_1"), "-C", fixture->home, NULL};
    int status;
    assert_ok(g_spawn_sync(NULL, argv, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, NULL, NULL, &status,
                           &error));
    g_assert_cmpint(status, ==, 0);
    fixture_reopen(fixture);
    g_auto(Home) home = home_open(fixture);

    assert_everything(&home);

    g_assert_cmpuint(home_collect(&home).freed_objects, >, 0);
    assert_ok(store_compact(fixture->store, NULL, &(uint64_t){0}, &error));
    home_reopen(&home);
    assert_everything(&home);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/format-1/a-store-of-the-first-format-is-read-whole",
                    test_a_store_of_the_first_format_is_read_whole);
    return g_test_run();
}
