/* A process's command line shows whether it is a QEMU or a disk server. A file that it maps shows
 * which home it belongs to: a QEMU maps a memory image, and a disk server maps the store.
 * /proc/PID/maps lists files under their present names, so this follows a home that was renamed and
 * is not misled by a copy of one.
 *
 * If the mappings do not decide, as for a QEMU that has no guest yet, the `home` link in its
 * runtime folder does, unless another process of that folder is known to belong to a different
 * home. */
#include "engine/host/home-process.h"

#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/stat.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "cow-store/disk/export.h"
#include "engine/host/process.h"
#include "engine/host/runtime.h"

/* These capture the runtime folder and the machine's id; and the inode, the path and the home. */
#define MONITOR_PATTERN "^socket,id=tine,.*,path=(/.*)/" MACHINE_PREFIX "([0-9a-f]{32})/[^/]*$"
#define MAPPING_PATTERN \
    " ([0-9]+) +((/.*)/(?:cache/[^/\\n]*\\.ram|store/data\\.mdb))( \\(deleted\\))?$"

typedef struct {
    const char *home;
    QemuUser user;
    GRegex *monitor;
    GRegex *mapping;
    GPtrArray *found;
} Search;

static void home_process_free(HomeProcess *process)
{
    g_bytes_unref(process->command);
    g_free(process->runtime);
    g_free(process->machine_id);
    g_free(process);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HomeProcess, home_process_free)

static char *read_link(pid_t pid, const char *name)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/%s", pid, name);
    g_auto(ProcessAccess) access = process_access_begin(pid);
    return g_file_read_link(path, NULL);
}

/* Empty if the process has gone, or hides it. Only a lack of resources is an error. */
static GBytes *read_file(pid_t pid, const char *name, GError **error)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/%s", pid, name);
    g_auto(ProcessAccess) access = process_access_begin(pid);
    g_autoptr(GError) cause = NULL;
    size_t size = 0;
    char *content = file_load(path, &size, &cause);
    if (!g_error_matches(cause, TINE_ERROR, TINE_ERROR_EXHAUSTED))
        return content ? g_bytes_new_take(content, size) : g_bytes_new_static("", 0);
    g_propagate_error(error, g_steal_pointer(&cause));
    return NULL;
}

static bool identify(const Search *search, uid_t user, HomeProcess *process)
{
    size_t size;
    const char *arguments = g_bytes_get_data(process->command, &size);
    if (size > 0 && user == geteuid() && g_str_has_suffix(arguments, "/" DISK_SERVER_PROGRAM))
        process->runtime = read_link(process->pid, "cwd");
    for (size_t at = 0; at < size && !process->runtime; at += strlen(arguments + at) + 1) {
        g_autoptr(GMatchInfo) match = NULL;
        if (g_regex_match(search->monitor, arguments + at, 0, &match)) {
            process->runtime = g_match_info_fetch(match, 1);
            process->machine_id = g_match_info_fetch(match, 2);
        }
    }
    return process->runtime != NULL;
}

/* In a container, the same path is another file. */
static bool maps_our_file_system(const HomeProcess *process, const GMatchInfo *mapping,
                                 bool deleted)
{
    if (deleted) {
        g_autofree char *theirs = read_link(process->pid, "ns/mnt");
        g_autofree char *ours = read_link(getpid(), "ns/mnt");
        return g_strcmp0(theirs, ours) == 0;
    }
    g_autofree char *inode = g_match_info_fetch(mapping, 1);
    g_autofree char *path = g_match_info_fetch(mapping, 2);
    struct stat status;
    return stat(path, &status) == 0 && status.st_ino == g_ascii_strtoull(inode, NULL, 10);
}

/* Whether our `cache` or `store` is a link to the folder of that mapping. */
static bool is_linked_here(const Search *search, const GMatchInfo *mapping)
{
    g_autofree char *path = g_match_info_fetch(mapping, 2);
    g_autofree char *folder = g_path_get_dirname(path);
    g_autofree char *name = g_path_get_basename(folder);
    g_autofree char *ours = g_build_filename(search->home, name, NULL);
    return paths_are_same(folder, ours);
}

/* NULL where its mappings do not tell, since `cache` and `store` may be links to any folder. */
static char *find_mapped_home(const Search *search, HomeProcess *process, GBytes *maps)
{
    g_autoptr(GMatchInfo) mapping = NULL;
    if (g_bytes_get_size(maps) == 0 ||
        !g_regex_match(search->mapping, g_bytes_get_data(maps, NULL), 0, &mapping))
        return NULL;
    bool deleted = g_match_info_get_match_count(mapping) > 4;
    g_autofree char *home = g_match_info_fetch(mapping, 3);
    g_autofree char *disks = g_build_filename(home, "disks", NULL);
    if (!maps_our_file_system(process, mapping, deleted) ||
        (!paths_are_same(home, search->home) &&
         (access(disks, F_OK) < 0 || is_linked_here(search, mapping))))
        return NULL;
    process->has_deleted_store = deleted && !process->machine_id;
    return g_steal_pointer(&home);
}

static bool inspect(const Search *search, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename("/proc", name, NULL);
    struct stat status;
    if (!g_ascii_isdigit(*name) || stat(path, &status) < 0 ||
        (status.st_uid != geteuid() && status.st_uid != search->user.uid))
        return true;
    pid_t pid = (pid_t)g_ascii_strtoll(name, NULL, 10);
    GBytes *command = read_file(pid, "cmdline", error);
    if (!command)
        return false;
    g_autoptr(HomeProcess) process = g_new(HomeProcess, 1);
    *process = (HomeProcess){.pid = pid, .command = command};
    if (!identify(search, status.st_uid, process))
        return true;
    g_autoptr(GBytes) maps = read_file(pid, "maps", error);
    if (!maps)
        return false;
    g_autofree char *home = find_mapped_home(search, process, maps);
    process->is_certain = home != NULL;
    process->is_ours = home ? paths_are_same(home, search->home)
                            : runtime_leads_back(process->runtime, search->home);
    g_ptr_array_add(search->found, g_steal_pointer(&process));
    return true;
}

/* Two kinds of evidence can mislead. After a home is renamed, the runtime folder's link leads to
 * whatever took its name. And a QEMU that maps our cache may belong to another home whose `cache`
 * is a link to ours. Better evidence from a process of the same runtime folder overrides both. */
static void correct_ownership(const GPtrArray *processes)
{
    for (size_t i = 0; i < processes->len; i++) {
        HomeProcess *process = processes->pdata[i];
        for (size_t k = 0; k < processes->len; k++) {
            const HomeProcess *other = processes->pdata[k];
            bool defers = !process->is_certain || (process->machine_id && !other->machine_id);
            if (defers && other->is_certain && !other->is_ours &&
                g_str_equal(other->runtime, process->runtime))
                process->is_ours = false;
        }
    }
}

GPtrArray *home_processes_find(const char *home, GError **error)
{
    g_autoptr(GRegex) monitor = g_regex_new(MONITOR_PATTERN, G_REGEX_RAW, 0, NULL);
    g_autoptr(GRegex) mapping =
        g_regex_new(MAPPING_PATTERN, G_REGEX_RAW | G_REGEX_MULTILINE, 0, NULL);
    g_autoptr(GPtrArray) found = g_ptr_array_new_with_free_func((GDestroyNotify)home_process_free);
    Search search = {home, {0}, monitor, mapping, found};
    qemu_user_find(&search.user, NULL); /* without one, no QEMU has been started */
    g_auto(GStrv) names = directory_read("/proc", error);
    for (char **name = names; name && *name; name++)
        if (!inspect(&search, *name, error))
            return NULL;
    correct_ownership(found);
    return names ? g_steal_pointer(&found) : NULL;
}

const HomeProcess *home_processes_get(const GPtrArray *processes, const char *machine_id, pid_t pid)
{
    for (size_t i = 0; i < processes->len; i++) {
        const HomeProcess *process = processes->pdata[i];
        if (process->pid == pid && g_strcmp0(process->machine_id, machine_id) == 0)
            return process;
    }
    return NULL;
}

/* -1 if the process id has been reused. */
static int open_pidfd(const HomeProcess *process)
{
    auto_fd int pidfd = process_open(process->pid);
    g_autoptr(GBytes) command = read_file(process->pid, "cmdline", NULL);
    return command && g_bytes_equal(command, process->command) ? g_steal_fd(&pidfd) : -1;
}

void home_processes_retire_disk_servers(const GPtrArray *processes, pid_t kept)
{
    for (size_t i = 0; i < processes->len; i++) {
        const HomeProcess *process = processes->pdata[i];
        if (!process->is_ours || process->machine_id || process->pid == kept)
            continue;
        auto_fd int pidfd = open_pidfd(process);
        pidfd_send_signal(pidfd, SIGQUIT, NULL, 0);
    }
}

void home_process_kill(const HomeProcess *process)
{
    auto_fd int pidfd = open_pidfd(process);
    if (pidfd >= 0)
        process_kill(pidfd);
}
