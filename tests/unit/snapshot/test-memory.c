/* This process stands in for QEMU: it loads the mapper, and writes to the RAM that it is given. */
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "cow-store/store/records.h"
#include "snapshot/memory/cache.h"
#include "snapshot/memory/mapper/protocol.h"
#include "snapshot/memory/pagemap.h"
#include "snapshot/memory/process-memory.h"
#include "snapshot/memory/ram.h"
#include "snapshot/memory/unix-socket.h"
#include "tests/unit/cow-store/fixture.h"

enum {
    PAGES = 8192,
    SIZE = PAGES * PAGE_BYTES,
};

/* Stands in front of the C library's, to tell of a failed write-back once, as the kernel does. */
static bool write_back_has_failed;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int sync_file_range(int fd, off64_t offset, off64_t size, unsigned flags)
{
    if (!write_back_has_failed)
        return (int)syscall(SYS_sync_file_range, fd, offset, size, flags);
    write_back_has_failed = false;
    errno = EIO;
    return -1;
}

static MemoryCache *open_cache(Fixture *fixture, uint64_t budget_bytes)
{
    g_autofree char *directory = fixture_path(fixture, "cache");
    MemoryCache *cache;
    assert_ok((cache = memory_cache_open(directory, fixture->store, budget_bytes, &error)));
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

static char *mapper_path;
static uint8_t *guest;

static void start_mapper(const char *directory)
{
    mapper_path = g_build_filename(directory, "mapper.sock", NULL);
    g_setenv(MAPPER_SOCKET_VARIABLE, mapper_path, true);
    g_assert_nonnull(dlopen(g_getenv("MAPPER"), RTLD_NOW));

    int blank = memfd_create("memory-backend-memfd", 0);
    g_assert_cmpint(ftruncate(blank, SIZE), ==, 0);
    guest = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE, blank, 0);
    close(blank);
}

static Ram *open_ram(Fixture *fixture)
{
    Ram *ram;
    assert_ok((ram = ram_open(fixture->store, getpid(), unix_socket_connect(mapper_path, NULL),
                              SIZE, &error)));
    return ram;
}

static Ram *load_guest(Fixture *fixture, MemoryCache *cache, const Tree *tree)
{
    g_autoptr(MemoryImage) image = get(cache, tree, 0);
    Ram *ram = open_ram(fixture);
    assert_ok(ram_load(ram, image, &error));
    return ram;
}

/* Kernels before 6.7 have no other way. */
static void assert_a_read_finds(const RamPages *changed)
{
    auto_fd int fd = open("/proc/self/pagemap", O_RDONLY);
    g_autoptr(GArray) numbers = g_array_new(false, false, sizeof(uint64_t));
    g_assert_true(pagemap_read_written(fd, (uintptr_t)guest, PAGES, numbers));
    g_assert_cmpmem(numbers->data, numbers->len * sizeof(uint64_t), changed->numbers,
                    changed->count * sizeof(uint64_t));
}

static Tree capture(Fixture *fixture, Ram *ram, size_t expected_pages)
{
    g_autoptr(RamPages) changed = NULL;
    g_autoptr(RamPages) room = ram_pages_new(2000, NULL); /* too small for some */
    assert_ok((changed = ram_copy_changed(ram, room, &error)));
    g_assert_cmpuint(changed->count, ==, expected_pages);
    assert_a_read_finds(changed);
    Tree tree =
        fixture_update(fixture, ram_image(ram), changed->numbers, changed->pages, changed->count);
    assert_tree_holds(fixture->store, &tree, guest, SIZE);
    return tree;
}

static void move_guest(Fixture *fixture, MemoryCache *cache, Ram *ram, const Tree *to)
{
    g_autofree uint8_t *before = g_memdup2(guest, SIZE);
    g_autoptr(MemoryImage) image = get(cache, to, 0);
    g_autoptr(TreeDiff) between = tree_diff(fixture->store, ram_image(ram), to, SIZE_MAX, NULL);
    assert_ok(ram_move(ram, image, between, -1, &error));
    g_assert_cmpmem(guest, SIZE, before, SIZE);
}

static void test_a_capture_is_exactly_what_was_written(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autoptr(MemoryCache) cache = open_cache(fixture, GIB);
    Tree base = put_distinct(fixture);
    g_autoptr(Ram) ram = load_guest(fixture, cache, &base);

    /* Reading is no change. Then more runs than one system call takes, and one long run. */
    assert_tree_holds(fixture->store, &base, guest, SIZE);
    for (size_t page = 0; page < 6000; page += 2)
        guest[page * PAGE_BYTES + 7]++;
    memset(guest + SIZE - 1000 * PAGE_BYTES, 0, 1000 * PAGE_BYTES);

    capture(fixture, ram, 4000);
}

/* As QEMU does. The mapper was not preloaded here, so its function has to be looked up. */
static void discard(size_t first, size_t count)
{
    int (*advise)(void *, size_t, int) = dlsym(dlopen(g_getenv("MAPPER"), RTLD_NOW), "madvise");
    g_assert_no_errno(advise(guest + first * PAGE_BYTES, count * PAGE_BYTES, MADV_DONTNEED));
}

/* The first half has data, and the second is a hole. */
static Tree put_half(Fixture *fixture)
{
    g_autofree uint8_t *pages = distinct_pages(PAGES);
    memset(pages + SIZE / 2, 0, SIZE / 2);
    return fixture_put(fixture, pages, SIZE);
}

static void test_a_discarded_page_is_unchanged_or_zero(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autoptr(MemoryCache) cache = open_cache(fixture, GIB);
    Tree base = put_half(fixture);
    g_autoptr(Ram) ram = load_guest(fixture, cache, &base);
    g_autofree uint8_t *expected = g_memdup2(guest, SIZE);
    size_t first = PAGES / 2 - 700;
    memset(guest + first * PAGE_BYTES, 7, 1500 * PAGE_BYTES);
    memset(expected + first * PAGE_BYTES, 0, 1500 * PAGE_BYTES);

    discard(0, PAGES);

    g_assert_cmpmem(guest, SIZE, expected, SIZE);
    capture(fixture, ram, 700);
}

static bool kernel_tracks_writes(void)
{
    auto_fd int fd = (int)syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);
    return ioctl(fd, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API, .features = 1 << 15}) == 0;
}

static atomic_bool keeps_writing;

static void *write_and_discard(void *unused)
{
    while (keeps_writing) {
        guest[g_random_int_range(0, SIZE)]++;
        if (g_random_int_range(0, 500) == 0)
            discard(g_random_int_range(0, PAGES - 64), 64);
        g_usleep(5);
    }
    return NULL;
}

/* Before Linux 6.7 nothing is stored ahead, and the capture must be right all the same. */
static void test_pages_that_change_while_they_are_stored_ahead_are_copied_again(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autoptr(MemoryCache) cache = open_cache(fixture, GIB);
    Tree image = put_half(fixture), base;
    g_autoptr(Ram) ram = load_guest(fixture, cache, &image);
    for (int round = 0; round < 3; round++) {
        for (size_t page = 1000; page < PAGES; page++)
            guest[page * PAGE_BYTES + page % PAGE_BYTES] += 1 + page % 7;
        g_autoptr(Ingest) ingest = ingest_new(fixture->store);
        size_t count;
        keeps_writing = true;
        GThread *writer = g_thread_new(NULL, write_and_discard, NULL);
        assert_ok(ram_store_ahead(ram, 100, ingest, &base, &count, &error));
        keeps_writing = false;
        g_thread_join(writer);
        discard(PAGES / 2 - 10, 20);
        guest[5]++;

        g_autoptr(RamPages) room = ram_make_room(ram, NULL);
        g_autoptr(RamPages) rest = ram_copy_changed(ram, room, NULL);
        ram_end_storing_ahead(ram);
        g_assert_cmpint(count > 0, ==, kernel_tracks_writes());
        g_assert_cmpint(tree_equal(&base, &image), ==, count == 0);
        assert_ok(
            tree_update(ingest, &base, rest->numbers, rest->pages, rest->count, &base, &error));
        assert_ok(records_commit(fixture->store, NULL, ingest, &error));
        assert_tree_holds(fixture->store, &base, guest, SIZE);
    }
}

static void test_an_image_that_was_not_written_back_is_neither_saved_nor_used(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autoptr(MemoryCache) cache = open_cache(fixture, GIB);
    Tree base = put_distinct(fixture);
    g_autoptr(RamPages) room = ram_pages_new(0, NULL);
    Ram *first = load_guest(fixture, cache, &base);
    write_back_has_failed = true;
    assert_fails(ram_copy_changed(first, room, &error), TINE_ERROR_DAMAGED);
    ram_free(first);

    g_autoptr(Ram) adopted = open_ram(fixture);
    assert_fails(ram_copy_changed(adopted, room, &error), TINE_ERROR_DAMAGED);
    g_autoptr(MemoryImage) remade = get(cache, &base, 0);
    assert_fails(ram_move(adopted, remade, NULL, -1, &error), TINE_ERROR_DAMAGED);

    assert_ok(ram_load(adopted, remade, &error));
    capture(fixture, adopted, 0);
}

static void test_a_move_keeps_the_content_and_forgets_old_changes(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autoptr(MemoryCache) cache = open_cache(fixture, GIB);
    Tree base = put_distinct(fixture);
    g_autoptr(Ram) ram = load_guest(fixture, cache, &base);
    for (size_t page = 0; page < 3000; page++)
        guest[page * PAGE_BYTES]++;
    Tree captured = capture(fixture, ram, 3000);
    guest[5 * PAGE_BYTES]--; /* to what the old image has */
    guest[SIZE - 1]++;

    move_guest(fixture, cache, ram, &captured);
    capture(fixture, ram, 2);

    /* Pages that the guest has not touched since survive a move to an image without them. */
    move_guest(fixture, cache, ram, &base);
    capture(fixture, ram, 3000);
}

static void test_the_next_engine_finds_the_image_after_a_request_cut_short(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autoptr(MemoryCache) cache = open_cache(fixture, GIB);
    Tree base = put_distinct(fixture), other = put_distinct(fixture);
    ram_free(load_guest(fixture, cache, &base));
    guest[0]++;
    g_autoptr(MemoryImage) image = get(cache, &other, 0);

    int port[2];
    g_assert_cmpint(socketpair(AF_UNIX, SOCK_STREAM, 0, port), ==, 0);
    int fd = unix_socket_connect(mapper_path, NULL);
    MapperRequest request = {(uintptr_t)guest, SIZE, 2};
    g_assert_cmpint(recv(fd, &(uint32_t){0}, sizeof(uint32_t), MSG_WAITALL), ==, sizeof(uint32_t));
    g_assert_true(unix_socket_send(fd, &request, sizeof request, (int[]){image->fd, port[0]}, 2) &&
                  unix_socket_send(fd, &(uint64_t){0}, sizeof(uint64_t), NULL, 0));

    /* QEMU sees its port close only once the mapper is done. */
    close(port[0]);
    g_assert_cmpint(recv(port[1], (char[1]){0}, 1, MSG_DONTWAIT), ==, -1);
    close(fd);
    g_assert_cmpint(recv(port[1], (char[1]){0}, 1, 0), ==, 0);
    close(port[1]);

    g_autoptr(Ram) ram = open_ram(fixture);
    g_assert_true(tree_equal(ram_image(ram), &base));
    capture(fixture, ram, 1);
}

static void test_a_mapper_of_another_version_is_refused(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    const uint32_t versions[] = {MAPPER_VERSION - 1, MAPPER_VERSION + 1};
    for (size_t i = 0; i < G_N_ELEMENTS(versions); i++) {
        int ends[2];
        g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
        auto_fd int mapper = ends[1];
        g_assert_true(file_write(mapper, &versions[i], sizeof versions[i]));
        assert_fails(ram_open(fixture->store, getpid(), ends[0], SIZE, &error),
                     TINE_ERROR_WRONG_STATE);
    }
}

/* As a container's filter does. It holds for the calling thread, and those that it starts. */
static void forbid_direct_copies(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
    };
    struct sock_fprog filter = {G_N_ELEMENTS(steps), steps};
    g_assert_cmpint(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), ==, 0);
    g_assert_cmpint(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), ==, 0);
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
    g_autoptr(Ram) ram = open_ram(fixture);
    assert_ok(ram_load(ram, near, &error));
    assert_tree_holds(fixture->store, &wanted, guest, SIZE);

    g_autoptr(MemoryImage) exact = get(cache, &wanted, 2);
    g_assert_true(tree_equal(&exact->tree, &wanted));
    g_assert_cmpuint(exact->patch->count, ==, 0);
}

static void *work_without_direct_copies(void *unused)
{
    forbid_direct_copies();
    test_a_capture_is_exactly_what_was_written();
    test_a_near_image_and_its_patch_give_the_memory();

    /* No file but the process's own /proc/PID/mem is accepted. */
    MapperProcFiles files = {-1, -1, memfd_create("other", 0), -1};
    g_autoptr(GError) error = NULL;
    g_assert_null(process_memory_open(getpid(), &files, &error));
    g_assert_error(error, TINE_ERROR, TINE_ERROR_DENIED);
    fd_clear(&files.mem);
    return NULL;
}

static void test_an_engine_that_may_not_debug_uses_the_mappers_files(void)
{
    g_thread_join(g_thread_new("forbidden", work_without_direct_copies, NULL));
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

static char *image_path(Fixture *fixture, const Tree *tree)
{
    g_autofree char *directory = fixture_path(fixture, "cache");
    g_autofree char *name = memory_image_name(tree);
    return g_build_filename(directory, name, NULL);
}

/* With `hidden`, as a fault of the disk would: the file's times do not show it. */
static void change_image(Fixture *fixture, const Tree *tree, bool hidden)
{
    g_autofree char *path = image_path(fixture, tree);
    g_assert_cmpint(chmod(path, 0600), ==, 0);
    auto_fd int fd = open(path, O_WRONLY);
    g_assert_true(file_write_at(fd, "changed", 7, SIZE / 2));
    if (hidden)
        futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, {0}});
}

static void assert_gives(Fixture *fixture, MemoryCache *cache, const Tree *tree)
{
    g_autoptr(Ram) ram = load_guest(fixture, cache, tree);
    assert_tree_holds(fixture->store, tree, guest, SIZE);
}

static void test_an_image_that_is_missing_or_changed_is_rebuilt(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autoptr(MemoryCache) cache = open_cache(fixture, GIB);
    Tree tree = put_distinct(fixture), sound = put_distinct(fixture);
    g_autofree char *path = image_path(fixture, &tree);
    memory_image_free(get(cache, &sound, 0));
    memory_image_free(get(cache, &tree, 0));

    g_assert_cmpint(unlink(path), ==, 0);
    assert_gives(fixture, cache, &tree);
    change_image(fixture, &tree, false);
    assert_gives(fixture, cache, &tree);

    change_image(fixture, &tree, true);
    g_autoptr(GArray) changed = g_array_new(false, false, sizeof(Tree));
    ImageCheck check = {.changed = changed};
    assert_ok(memory_cache_check(cache, &check, NULL, &error));
    g_assert_cmpuint(check.checked_count, ==, 2);
    g_assert_cmpmem(changed->data, changed->len * sizeof(Tree), &tree, sizeof tree);
    assert_gives(fixture, cache, &tree);
}

static void evict_unused(const char *step, uint64_t done, uint64_t total, void *cache)
{
    memory_cache_drop_unused(cache);
}

/* The check lists both images. While it reads the first, which is thus in use, the other goes. */
static void test_an_image_that_is_evicted_during_a_check_is_not_damaged(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autoptr(MemoryCache) cache = open_cache(fixture, GIB);
    Tree trees[] = {put_distinct(fixture), put_distinct(fixture)};
    memory_image_free(get(cache, &trees[0], 0));
    memory_image_free(get(cache, &trees[1], 0));
    g_autoptr(Task) task = task_new(evict_unused, cache);
    g_autoptr(GArray) changed = g_array_new(false, false, sizeof(Tree));
    ImageCheck check = {.changed = changed};

    assert_ok(memory_cache_check(cache, &check, task, &error));

    g_assert_cmpuint(changed->len, ==, 0);
    g_assert_cmpuint(check.checked_count, ==, 1);
    g_assert_cmpuint(count_images(fixture), ==, 1);
}

static void test_orphans_go_unless_they_are_in_use(void)
{
    g_autoptr(Fixture) fixture = fixture_new();
    g_autoptr(MemoryCache) cache = open_cache(fixture, GIB);
    Tree named = put_distinct(fixture), mapped = put_distinct(fixture);
    Tree orphan = put_distinct(fixture);
    g_autoptr(MemoryImage) in_use = get(cache, &mapped, 0);
    memory_image_free(get(cache, &named, 0));
    memory_image_free(get(cache, &orphan, 0));
    g_autoptr(GHashTable) roots = page_id_set_new(NULL);
    g_hash_table_add(roots, &named.root);

    g_assert_cmpuint(memory_cache_drop_orphans(cache, roots, 0), ==, 0);
    g_assert_cmpuint(memory_cache_drop_orphans(cache, roots, INT64_MAX), >=, SIZE);
    g_assert_cmpuint(count_images(fixture), ==, 2);
    g_assert_cmpuint(memory_cache_drop_unused(cache), >=, SIZE);
    g_assert_cmpuint(count_images(fixture), ==, 1);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/ram/capture", test_a_capture_is_exactly_what_was_written);
    g_test_add_func("/ram/discard", test_a_discarded_page_is_unchanged_or_zero);
    g_test_add_func("/ram/ahead",
                    test_pages_that_change_while_they_are_stored_ahead_are_copied_again);
    g_test_add_func("/ram/lost", test_an_image_that_was_not_written_back_is_neither_saved_nor_used);
    g_test_add_func("/ram/move", test_a_move_keeps_the_content_and_forgets_old_changes);
    g_test_add_func("/ram/adopt", test_the_next_engine_finds_the_image_after_a_request_cut_short);
    g_test_add_func("/ram/proc-files", test_an_engine_that_may_not_debug_uses_the_mappers_files);
    g_test_add_func("/ram/version", test_a_mapper_of_another_version_is_refused);
    g_test_add_func("/cache/patch", test_a_near_image_and_its_patch_give_the_memory);
    g_test_add_func("/cache/budget", test_the_budget_spares_images_in_use);
    g_test_add_func("/cache/rebuilt", test_an_image_that_is_missing_or_changed_is_rebuilt);
    g_test_add_func("/cache/evicted", test_an_image_that_is_evicted_during_a_check_is_not_damaged);
    g_test_add_func("/cache/orphans", test_orphans_go_unless_they_are_in_use);
    g_test_add_func("/cache/stale", test_images_of_an_earlier_boot_are_dropped);

    g_autofree char *directory = g_dir_make_tmp(NULL, NULL);
    start_mapper(directory);
    int status = g_test_run();
    path_remove(directory, NULL);
    return status;
}
