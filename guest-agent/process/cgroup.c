#include "guest-agent/process/cgroup.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#include "guest-agent/core/scope.h"
#include "guest-agent/core/text-file.h"

#define ROOT "/sys/fs/cgroup"
#define AGENT ROOT "/tine/agent"
#define WORK ROOT "/tine/work"

typedef struct {
    char text[96];
} GroupPath;

static GroupPath group_path(uint64_t id, const char *file)
{
    GroupPath path;
    if (id == CGROUP_HELPERS)
        snprintf(path.text, sizeof path.text, WORK "/helpers/%s", file);
    else
        snprintf(path.text, sizeof path.text, WORK "/%" PRIu64 "/%s", id, file);
    return path;
}

static long number_read(const char *path)
{
    char text[32];
    return text_file_read(path, text, sizeof text) ? strtol(text, NULL, 10) : 0;
}

static long task_capacity;

static void task_capacity_measure(void)
{
    long threads = number_read("/proc/sys/kernel/threads-max");
    long pids = number_read("/proc/sys/kernel/pid_max");
    task_capacity = threads < pids ? threads : pids;
}

/* A fork bomb leaves room for other commands, and many of them leave room for the agent. */
static void tasks_limit(const char *path, int percent)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, task_capacity_measure);
    char text[32];
    snprintf(text, sizeof text, "%ld", task_capacity * percent / 100);
    if (task_capacity > 0)
        text_file_set(path, text);
}

/* A kernel without a controller still runs commands, so only the groups themselves are needed. */
bool cgroups_create(Failure *failure)
{
    static const char *const groups[] = {ROOT "/tine", AGENT, WORK};
    static const char *const parents[] = {ROOT, ROOT "/tine", WORK};
    for (size_t i = 0; i < LENGTH(groups); i++) {
        if (mkdir(groups[i], 0755) < 0 && errno != EEXIST)
            return failure_from_errno(failure, "cannot make %s", groups[i]);
    }
    for (size_t i = 0; i < LENGTH(parents); i++) {
        GroupPath control;
        snprintf(control.text, sizeof control.text, "%s/cgroup.subtree_control", parents[i]);
        text_file_set(control.text, "+pids");
        text_file_set(control.text, "+cpu");
    }
    text_file_set(AGENT "/cpu.weight", "1000");
    tasks_limit(WORK "/pids.max", 75);
    return true;
}

void cgroup_adopt_agent(pid_t pid)
{
    char text[16];
    snprintf(text, sizeof text, "%d", pid);
    text_file_set(AGENT "/cgroup.procs", text);
}

int cgroup_open(uint64_t id, Failure *failure)
{
    const GroupPath path = group_path(id, "");
    /* Anyone may remove an empty group, and systemd sometimes does. */
    if (mkdir(path.text, 0755) < 0 && errno == ENOENT && cgroups_create(failure))
        mkdir(path.text, 0755);
    tasks_limit(group_path(id, "pids.max").text, 50);
    int fd = open(path.text, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        failure_from_errno(failure, "cannot make the cgroup %s", path.text);
    return fd;
}

static void members_signal(int group, int signal)
{
    scoped_file *members = fdopen(openat(group, "cgroup.procs", O_RDONLY | O_CLOEXEC), "r");
    char line[16];
    while (members && fgets(line, sizeof line, members)) {
        pid_t pid = (pid_t)strtol(line, NULL, 10);
        if (pid > 0)
            kill(pid, signal);
    }
}

static bool entry_is_group(const struct dirent *entry)
{
    return entry->d_type == DT_DIR && strcmp(entry->d_name, ".") != 0 &&
           strcmp(entry->d_name, "..") != 0;
}

static void group_signal(int parent, const char *name, int signal)
{
    scoped_directory *group = fdopendir(openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!group)
        return;
    if (signal == SIGKILL) {
        /* This misses nothing that forks meanwhile. Linux has had it since 5.14. */
        scoped_fd trigger = openat(dirfd(group), "cgroup.kill", O_WRONLY | O_CLOEXEC);
        if (trigger >= 0 && descriptor_write(trigger, "1", 1))
            return;
    }
    members_signal(dirfd(group), signal);
    for (struct dirent *entry; (entry = readdir(group));)
        if (entry_is_group(entry))
            group_signal(dirfd(group), entry->d_name, signal);
}

void cgroup_signal(uint64_t id, int signal)
{
    group_signal(AT_FDCWD, group_path(id, "").text, signal);
}

void cgroups_sweep(void)
{
    scoped_directory *work = opendir(WORK);
    for (struct dirent *entry; work && (entry = readdir(work));)
        if (entry_is_group(entry) && isdigit((unsigned char)entry->d_name[0]))
            unlinkat(dirfd(work), entry->d_name, AT_REMOVEDIR);
}

void cgroups_signal_work(int signal)
{
    group_signal(AT_FDCWD, WORK, signal);
}

bool cgroups_have_work(void)
{
    char events[128];
    return text_file_read(WORK "/cgroup.events", events, sizeof events) &&
           strstr(events, "populated 1");
}
