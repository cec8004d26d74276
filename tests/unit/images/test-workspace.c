#include <signal.h>
#include <sys/mman.h>

#include "cow-store/base/file.h"
#include "images/assemble/workspace.h"

/* Shared with the child. */
typedef struct {
    bool interrupt;
    char directory[128];
    pid_t grandchild;
} Record;

static int make_a_mess(const char *directory, void *data)
{
    Record *record = data;
    g_strlcpy(record->directory, directory, sizeof record->directory);
    g_assert_true(chdir(directory) == 0 && directory_make("some/folder", 0700, NULL));
    pid_t grandchild = fork();
    if (grandchild == 0)
        pause();
    record->grandchild = grandchild;
    if (record->interrupt) {
        kill(getppid(), SIGTERM);
        pause();
    }
    return 7;
}

static void assert_nothing_is_left(bool interrupt, int expected_status)
{
    Record *record =
        mmap(NULL, sizeof *record, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    record->interrupt = interrupt;

    g_assert_cmpint(workspace_run(make_a_mess, record, NULL), ==, expected_status);

    g_assert_cmpint(record->grandchild, >, 0);
    g_assert_cmpint(kill(record->grandchild, 0), ==, -1);
    g_assert_false(g_file_test(record->directory, G_FILE_TEST_EXISTS));
    munmap(record, sizeof *record);
}

static void test_finished_work_leaves_nothing(void)
{
    assert_nothing_is_left(false, 7);
}

static void test_interrupted_work_leaves_nothing(void)
{
    assert_nothing_is_left(true, -1);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/workspace/finished-work-leaves-nothing", test_finished_work_leaves_nothing);
    g_test_add_func("/workspace/interrupted-work-leaves-nothing",
                    test_interrupted_work_leaves_nothing);
    return g_test_run();
}
