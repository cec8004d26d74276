/* This process stands in for QEMU: it maps an image privately, and writes to it. */
#include <sys/mman.h>
#include <unistd.h>

#include "cow-store/base/file.h"
#include "snapshot/memory/cache.h"
#include "tests/unit/cow-store/fixture.h"

enum {
    PAGES = 8192,
    SIZE = PAGES * PAGE_BYTES,
};

static MemoryCache *open_cache(Fixture *fixture, uint64_t budget_bytes)
{
    g_autofree char *directory = fixture_path(fixture, "cache");
    MemoryCache *cache;
    assert_ok(
        (cache = memory_cache_open(directory, fixture->store, getegid(), budget_bytes, &error)));
    return cache;
}

static size_t count_images(Fixture *fixture)
{
    g_autofree char *directory = fixture_path(fixture, "cache");
    g_auto(GStrv) names = directory_list(directory);
    return g_strv_length(names);
}

static MemoryImage *get(MemoryCache *cache, const Tree *tree, size_t max_patch_pages)
{
    MemoryImage *image;
    assert_ok((image = memory_cache_get(cache, tree, max_patch_pages, NULL, &error)));
    return image;
}

static Tree put_distinct(Fixture *fixture)
{
    g_autofree uint8_t *pages = distinct_pages(PAGES);
    return fixture_put(fixture, pages, SIZE);
}

static void test_a_capture_is_exactly_what_was_written(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autoptr(MemoryCache) cache = open_cache(fixture, GIB);
    Tree base = put_distinct(fixture);
    g_autoptr(MemoryImage) image = get(cache, &base, 0);
    uint8_t *guest = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE, image->fd, 0);
    g_autoptr(Ram) ram = NULL;
    assert_ok((ram = ram_open(getpid(), SIZE, &error)));

    /* Reading is no change. Then more runs than one system call takes, and one long run. */
    assert_tree_holds(fixture->store, &base, guest, SIZE);
    for (size_t page = 0; page < 6000; page += 2)
        guest[page * PAGE_BYTES + 7]++;
    memset(guest + SIZE - 1000 * PAGE_BYTES, 0, 1000 * PAGE_BYTES);
    g_autoptr(RamPages) changed = NULL;
    assert_ok((changed = ram_copy_changed(ram, &error)));

    g_assert_cmpuint(changed->count, ==, 4000);
    Tree captured =
        fixture_update(fixture, &base, changed->numbers, changed->pages, changed->count);
    assert_tree_holds(fixture->store, &captured, guest, SIZE);
    munmap(guest, SIZE);
}

static void test_a_near_image_and_its_patch_give_the_memory(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autoptr(MemoryCache) cache = open_cache(fixture, GIB);
    Tree base = put_distinct(fixture), far = put_distinct(fixture);
    memory_image_free(get(cache, &base, 0));
    memory_image_free(get(cache, &far, 0));
    g_autofree uint8_t *pages = distinct_pages(3);
    memset(pages, 0, PAGE_BYTES);
    Tree wanted = fixture_update(fixture, &base, (uint64_t[]){0, 77, PAGES - 1}, pages, 3);

    g_autoptr(MemoryImage) near = get(cache, &wanted, 3);

    g_assert_true(tree_equal(&near->tree, &base));
    uint8_t *guest = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE, near->fd, 0);
    g_autoptr(Ram) ram = NULL;
    assert_ok((ram = ram_open(getpid(), SIZE, &error)) && ram_write(ram, near->patch, &error));
    assert_tree_holds(fixture->store, &wanted, guest, SIZE);
    munmap(guest, SIZE);

    g_autoptr(MemoryImage) exact = get(cache, &wanted, 2);
    g_assert_true(tree_equal(&exact->tree, &wanted));
    g_assert_cmpuint(exact->patch->count, ==, 0);
}

static void test_the_budget_spares_images_in_use(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autoptr(MemoryCache) cache = open_cache(fixture, SIZE);
    Tree trees[] = {put_distinct(fixture), put_distinct(fixture), put_distinct(fixture)};
    g_autoptr(MemoryImage) in_use = get(cache, &trees[0], 0);

    memory_image_free(get(cache, &trees[1], 0));
    g_assert_cmpuint(count_images(fixture), ==, 2);
    memory_image_free(get(cache, &trees[2], 0));

    g_assert_cmpuint(count_images(fixture), ==, 2);
    g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", in_use->fd);
    g_autofree char *path = g_file_read_link(link, NULL);
    g_assert_true(g_file_test(path, G_FILE_TEST_EXISTS));
}

static void test_images_of_an_earlier_boot_are_dropped(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autofree char *directory = fixture_path(fixture, "cache");
    g_autofree char *stale = g_strdup_printf("%s/%036d-4096-%064d.ram", directory, 0, 0);
    assert_ok(directory_make(directory, 0700, &error) && g_file_set_contents(stale, "", 0, &error));

    g_autoptr(MemoryCache) cache = open_cache(fixture, GIB);

    g_assert_cmpuint(count_images(fixture), ==, 0);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/ram/capture", test_a_capture_is_exactly_what_was_written);
    g_test_add_func("/cache/patch", test_a_near_image_and_its_patch_give_the_memory);
    g_test_add_func("/cache/budget", test_the_budget_spares_images_in_use);
    g_test_add_func("/cache/stale", test_images_of_an_earlier_boot_are_dropped);
    return g_test_run();
}
