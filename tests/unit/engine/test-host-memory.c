#include "cow-store/base/file.h"
#include "engine/host/memory.h"

#define MIB (UINT64_C(1) << 20)

static char *root;

static void put(const char *name, const char *text)
{
    g_autofree char *path = g_build_filename(root, name, NULL);
    g_autofree char *folder = g_path_get_dirname(path);
    g_assert_true(directory_make(folder, 0700, NULL) && file_save(path, text, strlen(text), NULL));
}

static void begin_host_with_1000_mib(void)
{
    g_assert_true(path_remove(root, NULL));
    put("proc/meminfo", "MemTotal: 9000000 kB\nMemFree: 5 kB\nMemAvailable:    1024000 kB\n");
}

static void assert_free(uint64_t bytes, bool by_cgroup)
{
    FreeMemory memory = free_memory_measure(root);
    g_assert_cmpuint(memory.bytes, ==, bytes);
    g_assert_cmpint(memory.by_cgroup, ==, by_cgroup);
}

static void test_the_nearest_limit_of_cgroup_2_counts(void)
{
    begin_host_with_1000_mib();
    put("proc/self/cgroup", "0::/a.slice/b:c\n");
    put("sys/fs/cgroup/a.slice/b:c/memory.max", "max\n");
    assert_free(1000 * MIB, false);

    put("sys/fs/cgroup/a.slice/memory.max", "9000\n");
    put("sys/fs/cgroup/a.slice/memory.current", "8000\n");
    put("sys/fs/cgroup/a.slice/memory.stat", "file 7000\ninactive_file 200\nactive_file 30\n");
    assert_free(1230, true);

    put("sys/fs/cgroup/a.slice/b:c/memory.max", "100\n");
    put("sys/fs/cgroup/a.slice/b:c/memory.current", "101\n");
    assert_free(0, true);
}

static void test_a_container_on_cgroup_1_sees_its_limit(void)
{
    begin_host_with_1000_mib();
    put("proc/self/cgroup", "5:cpu:/other\n4:blkio,memory:/docker/abc\n0::/\n");
    put("sys/fs/cgroup/memory/other/memory.limit_in_bytes", "1\n");
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    assert_free(1000 * MIB, false);

    put("sys/fs/cgroup/memory/memory.limit_in_bytes", "9000\n");
    put("sys/fs/cgroup/memory/memory.usage_in_bytes", "8000\n");
    put("sys/fs/cgroup/memory/memory.stat",
        "active_file 1\ntotal_inactive_file 200\ntotal_active_file 30\n");
    assert_free(1230, true);
}

static void test_a_kernel_that_says_nothing_sets_no_limit(void)
{
    g_assert_true(path_remove(root, NULL));
    assert_free(UINT64_MAX, false);
    g_assert_cmpuint(free_memory_measure("/").bytes, <, UINT64_MAX);
}

static bool fits(HostMemory *host_memory, uint64_t mib)
{
    g_autoptr(MemoryReservation) reservation = host_memory_reserve(host_memory, 1, mib * MIB, NULL);
    return reservation != NULL;
}

static void test_requests_at_one_time_count_together(void)
{
    begin_host_with_1000_mib();
    Settings settings = {.memory_check = true, .memory_reserve_bytes = 200 * MIB};
    g_autoptr(HostMemory) host_memory = host_memory_new(&settings, root);
    MemoryReservation *first = host_memory_reserve(host_memory, 5, 100 * MIB, NULL);
    g_autoptr(GError) error = NULL;
    g_assert_null(host_memory_reserve(host_memory, 4, 100 * MIB, &error));
    g_assert_error(error, TINE_ERROR, TINE_ERROR_EXHAUSTED);
    g_assert_true(g_str_has_prefix(error->message,
                                   "4 VMs need about 400 MiB of memory to start, and this host can "
                                   "spare 300 MiB beside the VMs that are starting, enough for 3"));

    g_assert_false(memory_reservation_grow(first, 61 * MIB, NULL));
    g_assert_true(fits(host_memory, 300));
    g_assert_true(memory_reservation_grow(first, 60 * MIB, NULL));
    g_assert_false(fits(host_memory, 1));
    memory_reservation_release_one(first);
    g_assert_true(fits(host_memory, 160) && !fits(host_memory, 161));
    memory_reservation_free(first);
    g_assert_true(fits(host_memory, 800) && !fits(host_memory, 801));

    settings.memory_check = false;
    g_assert_true(fits(host_memory, 1 << 20));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    root = g_dir_make_tmp(NULL, NULL);
    g_test_add_func("/host-memory/cgroup-2", test_the_nearest_limit_of_cgroup_2_counts);
    g_test_add_func("/host-memory/cgroup-1", test_a_container_on_cgroup_1_sees_its_limit);
    g_test_add_func("/host-memory/silent-kernel", test_a_kernel_that_says_nothing_sets_no_limit);
    g_test_add_func("/host-memory/together", test_requests_at_one_time_count_together);
    int status = g_test_run();
    path_remove(root, NULL);
    g_free(root);
    return status;
}
