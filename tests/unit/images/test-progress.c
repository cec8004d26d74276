#include <inttypes.h>

#include "images/debian/progress.h"

static void record(const char *step, uint64_t done, uint64_t total, void *log)
{
    g_string_append_printf(log, "%s %" PRIu64 "/%" PRIu64 "\n", step, done, total);
}

static void test_counts_each_round_of_packages(void)
{
    const char *lines[] = {
        "I: running apt-get update...",
        "Get:1 http://mirror.test/debian bookworm InRelease [151 kB]",
        "0 upgraded, 2 newly installed, 0 to remove and 0 not upgraded.",
        "Get:1 http://mirror.test/debian bookworm/main amd64 dash amd64 0.5.12-2 [91.8 kB]",
        "Unpacking dash (0.5.12-2) ...",
        "0 upgraded, 1 newly installed, 0 to remove and 0 not upgraded.",
        "Unpacking less (590-2) ...",
        "Setting up less (590-2) ...",
        "Setting up one-too-many (1) ...",
    };
    g_autoptr(GString) log = g_string_new(NULL);
    g_autoptr(Task) task = task_new(record, log);
    BootstrapProgress progress = {.task = task};

    for (size_t i = 0; i < G_N_ELEMENTS(lines); i++)
        bootstrap_progress_take_line(lines[i], &progress);

    g_assert_cmpstr(log->str, ==,
                    "Reading package lists 0/0\n"
                    "Downloading packages 1/2\n"
                    "Installing packages 1/4\n"
                    "Installing packages 1/2\n"
                    "Installing packages 2/2\n");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/progress/counts-each-round-of-packages", test_counts_each_round_of_packages);
    return g_test_run();
}
