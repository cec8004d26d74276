#include "engine/host/home-folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"

struct HomeFolder {
    char *path;
    int fd;
    int lock_fd;
    const char *store_name;
    int store_fd;
};

/* The lock file decides between engines that start together. It may have been deleted under one
 * that runs, so each also marks the folder itself. */
static bool home_folder_lock(HomeFolder *home, GError **error)
{
    home->lock_fd = openat(home->fd, "engine.lock", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    bool locked = home->lock_fd >= 0 && flock(home->lock_fd, LOCK_EX | LOCK_NB) == 0;
    if (!locked && errno != EWOULDBLOCK)
        return fail_errno(error, "cannot lock %s/engine.lock", home->path);
    if (!locked || file_has_ofd_lock(home->fd))
        return fail(error, TINE_ERROR_HOME_IN_USE, "another engine is running in %s", home->path);
    file_set_ofd_lock(home->fd, true);
    return true;
}

HomeFolder *home_folder_open(const char *path, GError **error)
{
    if (!directory_make(path, 0700, error))
        return NULL;
    g_autoptr(HomeFolder) home = g_new(HomeFolder, 1);
    *home = (HomeFolder){.path = g_strdup(path), .lock_fd = -1, .store_fd = -1};
    home->fd = directory_hold(path, error);
    return home->fd >= 0 && home_folder_lock(home, error) ? g_steal_pointer(&home) : NULL;
}

void home_folder_free(HomeFolder *home)
{
    fd_clear(&home->store_fd);
    fd_clear(&home->fd);
    fd_clear(&home->lock_fd);
    g_free(home->path);
    g_free(home);
}

bool home_folder_watch_store(HomeFolder *home, const char *name, GError **error)
{
    home->store_name = name;
    home->store_fd = openat(home->fd, name, O_PATH | O_CLOEXEC);
    return home->store_fd >= 0 || fail_errno(error, "cannot open %s/%s", home->path, name);
}

/* Whether `path` no longer leads to `fd`. Other errors may be temporary, and do not count. */
static bool has_left(int fd, const char *path)
{
    bool was_answered = access(path, F_OK) == 0 || errno == ENOENT || errno == ENOTDIR;
    return was_answered && !file_is_at(fd, path);
}

/* Whether the store was renamed, so that commits to it no longer reach the home. */
static bool store_is_aside(const HomeFolder *home)
{
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d/%s", home->fd, home->store_name);
    return !file_is_deleted(home->store_fd) && has_left(home->store_fd, path);
}

HomeState home_folder_state(const HomeFolder *home)
{
    if (file_is_deleted(home->store_fd))
        return faccessat(home->fd, home->store_name, F_OK, 0) == 0 ? HOME_MOVED : HOME_DELETED;
    return has_left(home->fd, home->path) || store_is_aside(home) ? HOME_MOVED : HOME_IN_PLACE;
}

bool home_folder_check(const HomeFolder *home, GError **error)
{
    HomeState state = home_folder_state(home);
    return state == HOME_IN_PLACE ||
           fail(error, TINE_ERROR_UNAVAILABLE, "the home %s has just been %s", home->path,
                state == HOME_MOVED ? "moved; try again" : "deleted");
}

char *home_folder_locate(const HomeFolder *home)
{
    g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", home->fd);
    g_autofree char *path = g_file_read_link(link, NULL);
    return path && file_is_at(home->fd, path) && !store_is_aside(home) ? g_steal_pointer(&path)
                                                                       : NULL;
}
