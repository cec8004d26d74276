#include "images/debian/progress.h"

static const struct {
    const char *prefix;
    const char *step;
} stages[] = {
    {"I: running apt-get update", "Reading package lists"},
    {"I: extracting archives", "Extracting packages"},
    {"I: creating tarball", "Packing the root file system"},
};

/* From "0 upgraded, 57 newly installed, ...". Zero for any other line. */
static uint64_t count_new_packages(const char *line)
{
    const char *before = strstr(line, " upgraded, ");
    if (!before || !strstr(before, " newly installed"))
        return 0;
    return g_ascii_strtoull(before + strlen(" upgraded, "), NULL, 10);
}

static void advance(Task *task, const char *step, uint64_t *done, uint64_t total)
{
    if (*done < total)
        task_report(task, step, ++*done, total);
}

void bootstrap_progress_take_line(const char *line, void *data)
{
    BootstrapProgress *progress = data;
    uint64_t packages = count_new_packages(line);
    if (packages > 0)
        *progress = (BootstrapProgress){.task = progress->task, .packages = packages};
    else if (g_str_has_prefix(line, "Get:"))
        advance(progress->task, "Downloading packages", &progress->downloaded, progress->packages);
    else if (g_str_has_prefix(line, "Unpacking ") || g_str_has_prefix(line, "Setting up "))
        advance(progress->task, "Installing packages", &progress->install_steps,
                2 * progress->packages);
    for (size_t i = 0; i < G_N_ELEMENTS(stages); i++)
        if (g_str_has_prefix(line, stages[i].prefix))
            task_report(progress->task, stages[i].step, 0, 0);
}
