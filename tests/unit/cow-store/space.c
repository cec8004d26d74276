#include "tests/unit/cow-store/space.h"

#include <string.h>
#include <unistd.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"

enum {
    POLL_US = 1000
};

bool fixture_try_collect(Fixture *fixture, Task *task, Collected *collected, GError **error)
{
    g_autoptr(Marker) marker = marker_begin(fixture->store, task, error);
    return marker && space_collect(marker, collected ?: &(Collected){0}, error);
}

Collected fixture_collect(Fixture *fixture)
{
    Collected collected = {0};
    assert_ok(fixture_try_collect(fixture, NULL, &collected, &error));
    return collected;
}

StoreCheck fixture_check(Fixture *fixture, const Tree *trees, TreeDamage *damages, size_t count)
{
    g_autoptr(Marker) marker = NULL;
    StoreCheck check;
    assert_ok(marker = marker_begin(fixture->store, NULL, &error));
    assert_ok(space_check(marker, &check, &error));
    for (size_t i = 0; i < count; i++)
        assert_ok(marker_mark_tree(marker, &trees[i], &damages[i], &error));
    return check;
}

void assert_tree_survives(Fixture *fixture, const Tree *tree, const void *data)
{
    TreeDamage damage;
    StoreCheck check = fixture_check(fixture, tree, &damage, 1);
    g_assert_cmpuint(check.damaged_frames, ==, 0);
    g_assert_cmpuint(check.mended_index_entries, ==, 0);
    g_assert_cmpuint(check.unreadable_places, ==, 0);
    g_assert_cmpint(damage, ==, TREE_DAMAGE_NONE);
    assert_tree_holds(fixture->store, tree, data, tree->size_bytes);
}

uint64_t fixture_bytes_in_use(Fixture *fixture)
{
    uint64_t bytes;
    assert_ok(store_bytes_in_use(fixture->store, &bytes, &error));
    return bytes;
}

uint64_t fixture_bytes_on_disk(Fixture *fixture)
{
    uint64_t bytes;
    assert_ok(store_bytes_on_disk(fixture->store, &bytes, &error));
    return bytes;
}

void faults_begin(void)
{
    assert_ok(fault_folder = g_dir_make_tmp("tine-faults-XXXXXX", &error));
    g_setenv("TINE_FAULTS", fault_folder, true);
}

void faults_end(void)
{
    assert_ok(path_remove(fault_folder, &error));
}

static char *fired_path(const char *point)
{
    return g_strdup_printf("%s/%s.fired", fault_folder, point);
}

void faults_arm(const char *point, const char *action)
{
    faults_release(point);
    g_autofree char *path = g_build_filename(fault_folder, point, NULL);
    assert_ok(file_replace(path, action, strlen(action), false, &error));
}

void faults_await(const char *point)
{
    g_autofree char *path = fired_path(point);
    while (access(path, F_OK) < 0)
        g_usleep(POLL_US);
}

void faults_release(const char *point)
{
    g_autofree char *path = fired_path(point);
    assert_ok(path_remove(path, &error));
}
