#include "tests/unit/cow-store/fixture.h"

#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"

Fixture *fixture_new(void)
{
    Fixture *fixture = g_new0(Fixture, 1);
    assert_ok(fixture->home = g_dir_make_tmp("tine-store-XXXXXX", &error));
    fixture->directory = fixture_path(fixture, "store");
    fixture_reopen(fixture);
    return fixture;
}

void fixture_free(Fixture *fixture)
{
    g_clear_pointer(&fixture->store, store_free);
    assert_ok(path_remove(fixture->home, &error));
    g_free(fixture->directory);
    g_free(fixture->home);
    g_free(fixture);
}

void fixture_reopen(Fixture *fixture)
{
    g_clear_pointer(&fixture->store, store_free);
    assert_ok(fixture->store = store_open(fixture->directory, &error));
}

static void id_map(const char *path, unsigned id)
{
    g_autofree char *line = g_strdup_printf("%u %u 1", id, id);
    assert_ok(file_save(path, line, strlen(line), &error));
}

void mounts_make_private(void)
{
    uid_t user = getuid();
    gid_t group = getgid();
    if (unshare(CLONE_NEWNS) < 0) {
        g_assert_no_errno(unshare(CLONE_NEWUSER | CLONE_NEWNS));
        assert_ok(file_save("/proc/self/setgroups", "deny", strlen("deny"), &error));
        id_map("/proc/self/uid_map", user);
        id_map("/proc/self/gid_map", group);
    }
    g_assert_no_errno(mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL));
}

void fixture_move_to_small_disk(Fixture *fixture, const char *options)
{
    g_clear_pointer(&fixture->store, store_free);
    g_assert_no_errno(mount("tmpfs", fixture->directory, "tmpfs", 0, options));
    fixture_reopen(fixture);
}

char *fixture_path(const Fixture *fixture, const char *name)
{
    return g_build_filename(fixture->home, name, NULL);
}

uint64_t fixture_file_bytes(const Fixture *fixture)
{
    g_autofree char *path = fixture_path(fixture, "store/data.mdb");
    struct stat status;
    g_assert_no_errno(stat(path, &status));
    return status.st_size;
}

Tree fixture_put(Fixture *fixture, const void *data, size_t size)
{
    g_autoptr(Ingest) ingest = ingest_new(fixture->store);
    Tree tree;
    assert_ok(tree_from_bytes(ingest, data, size, &tree, &error));
    assert_ok(records_commit(fixture->store, NULL, ingest, &error));
    return tree;
}

Tree fixture_update(Fixture *fixture, const Tree *base, const uint64_t *numbers, const void *pages,
                    size_t count)
{
    g_autoptr(Ingest) ingest = ingest_new(fixture->store);
    Tree tree;
    assert_ok(tree_update(ingest, base, numbers, pages, count, &tree, &error));
    assert_ok(records_commit(fixture->store, NULL, ingest, &error));
    return tree;
}

void fixture_damage(Fixture *fixture, const void *bytes, size_t size)
{
    g_clear_pointer(&fixture->store, store_free);
    g_autofree char *path = fixture_path(fixture, "store/data.mdb");
    g_autofree char *content = NULL;
    size_t length;
    assert_ok(g_file_get_contents(path, &content, &length, &error));
    g_assert_nonnull(memmem(content, length, bytes, size));
    for (char *place; (place = memmem(content, length, bytes, size));)
        place[size - 1] ^= 1;
    assert_ok(file_replace(path, content, length, false, &error));
    fixture_reopen(fixture);
}

void assert_tree_holds(Store *store, const Tree *tree, const void *data, size_t size)
{
    g_autoptr(GBytes) bytes = NULL;
    assert_ok(bytes = tree_to_bytes(store, tree, &error));
    g_assert_cmpmem(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), data, size);
}

uint8_t *random_bytes(size_t size)
{
    uint64_t *words = g_new(uint64_t, size / sizeof *words + 1);
    uint64_t state = (uint64_t)g_test_rand_int() << 32 | (uint32_t)g_test_rand_int() | 1;
    for (size_t i = 0; i <= size / sizeof *words; i++) {
        state ^= state << 13;
        state ^= state >> 7;
        words[i] = state ^= state << 17;
    }
    return (uint8_t *)words;
}

uint8_t *distinct_pages(size_t count)
{
    static _Atomic uint64_t serial;
    uint8_t *pages = g_malloc0(count * PAGE_BYTES);
    for (size_t i = 0; i < count; i++)
        memcpy(pages + i * PAGE_BYTES, &(uint64_t){++serial}, sizeof(uint64_t));
    return pages;
}

size_t random_below(size_t end)
{
    return g_test_rand_int_range(0, (int)end);
}
