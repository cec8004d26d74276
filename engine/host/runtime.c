#include "engine/host/runtime.h"

#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "cow-store/base/file.h"
#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"
#include "snapshot/name.h"

/* A link whose text is the id of the host's boot. */
#define BOOT_LINK "boot"

enum {
    /* libvirt's own sockets add up to 72 bytes to it, and an address holds 107. */
    MAX_PARENT_LENGTH = 22,
};

bool qemu_user_find(QemuUser *user, GError **error)
{
    *user = (QemuUser){NULL, geteuid(), getegid()};
    if (user->uid != 0)
        return true;

    const char *names[] = {"libvirt-qemu", "qemu"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        char buffer[4096];
        struct passwd account, *found_account = NULL;
        struct group group, *found_group = NULL;
        getpwnam_r(names[i], &account, buffer, sizeof buffer, &found_account);
        if (!found_account || account.pw_uid == 0)
            continue;
        /* Its primary group may be `kvm`, which other people are in. */
        getgrnam_r(names[i], &group, buffer, sizeof buffer, &found_group);
        *user = (QemuUser){names[i], account.pw_uid, found_group ? group.gr_gid : account.pw_gid};
        return true;
    }
    return fail(error, TINE_ERROR_WRONG_STATE,
                "QEMU must not run as root, and the user libvirt-qemu does not exist; run "
                "'useradd --system --user-group libvirt-qemu'");
}

/* The folder that the home's link leads to, if that is ours and leads back. A copy of a home has
 * the link too, and after a restart of the host anybody may have taken the name. */
static char *find_existing(const char *home)
{
    g_autofree char *link = g_build_filename(home, "run", NULL);
    g_autofree char *directory = g_file_read_link(link, NULL);
    struct stat status, ours, theirs;
    if (!directory || lstat(directory, &status) < 0 || !S_ISDIR(status.st_mode) ||
        status.st_uid != geteuid())
        return NULL;
    g_autofree char *back = g_build_filename(directory, "home", NULL);
    if (stat(home, &ours) < 0 || stat(back, &theirs) < 0 || ours.st_dev != theirs.st_dev ||
        ours.st_ino != theirs.st_ino)
        return NULL;
    return g_steal_pointer(&directory);
}

/* Where the folder outlives a restart of the host, libvirt would find its old process ids in it,
 * and kill whatever has them now. */
static char *find_current(const char *home)
{
    g_autofree char *directory = find_existing(home);
    if (!directory)
        return NULL;
    g_autofree char *link = g_build_filename(directory, BOOT_LINK, NULL);
    g_autofree char *boot_id = g_file_read_link(link, NULL);
    if (!boot_id || g_str_equal(boot_id, host_boot_id()))
        return g_steal_pointer(&directory);
    path_remove(directory, NULL);
    return NULL;
}

bool runtime_exists(const char *home)
{
    g_autofree char *directory = find_current(home);
    return directory != NULL;
}

static bool can_hold_runtime(const char *parent)
{
    struct statvfs status;
    size_t length = strlen(parent);
    return parent[0] == '/' && length <= MAX_PARENT_LENGTH &&
           strspn(parent, NAME_CHARACTERS "/") == length && access(parent, W_OK) == 0 &&
           statvfs(parent, &status) == 0 && !(status.f_flag & ST_NOEXEC);
}

static const char *choose_parent(GError **error)
{
    const char *chosen = g_getenv("TINE_RUNTIME_DIR");
    const char *usual[] = {"/run", "/tmp", "/var/tmp"};
    if (chosen && can_hold_runtime(chosen))
        return chosen;
    for (size_t i = 0; !chosen && i < G_N_ELEMENTS(usual); i++)
        if (can_hold_runtime(usual[i]))
            return usual[i];
    fail(error, TINE_ERROR_WRONG_STATE,
         "%s cannot hold the runtime folder; set TINE_RUNTIME_DIR to a writable folder that allows "
         "programs, with a plain path of at most %d characters",
         chosen ? chosen : "/tmp", MAX_PARENT_LENGTH);
    return NULL;
}

static char *make_new(const char *home, GError **error)
{
    const char *parent = choose_parent(error);
    if (!parent)
        return NULL;
    g_autofree char *directory = g_build_filename(parent, "tine-XXXXXX", NULL);
    if (!g_mkdtemp(directory)) {
        fail_errno(error, "cannot make a runtime folder in %s", parent);
        return NULL;
    }
    g_autofree char *link = g_build_filename(home, "run", NULL);
    g_autofree char *back = g_build_filename(directory, "home", NULL);
    g_autofree char *boot = g_build_filename(directory, BOOT_LINK, NULL);
    unlink(link);
    if (symlink(host_boot_id(), boot) < 0 || symlink(home, back) < 0 ||
        symlink(directory, link) < 0) {
        fail_errno(error, "cannot link %s to %s", link, directory);
        path_remove(directory, NULL);
        return NULL;
    }
    return g_steal_pointer(&directory);
}

Runtime *runtime_open(const char *home, GError **error)
{
    g_autoptr(Runtime) runtime = g_new(Runtime, 1);
    *runtime = (Runtime){.directory = find_current(home), .lock_fd = -1};
    if (!qemu_user_find(&runtime->user, error))
        return NULL;
    if (!runtime->directory)
        runtime->directory = make_new(home, error);
    if (!runtime->directory ||
        !runtime_share(runtime, runtime->directory, runtime->user.name ? 0710 : 0700, error))
        return NULL;

    /* systemd-tmpfiles does not age what is in a locked folder. */
    runtime->lock_fd = open(runtime->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    flock(runtime->lock_fd, LOCK_SH | LOCK_NB);
    return g_steal_pointer(&runtime);
}

void runtime_free(Runtime *runtime)
{
    fd_clear(&runtime->lock_fd);
    g_free(runtime->directory);
    g_free(runtime);
}

bool runtime_remove(const Runtime *runtime, const char *home, GError **error)
{
    g_autofree char *link = g_build_filename(home, "run", NULL);
    return path_remove(runtime->directory, error) && path_remove(link, error);
}

char *runtime_path(const Runtime *runtime, const char *name)
{
    return g_build_filename(runtime->directory, name, NULL);
}

bool runtime_share(const Runtime *runtime, const char *path, mode_t mode, GError **error)
{
    if (chown(path, -1, runtime->user.gid) < 0 || chmod(path, mode) < 0)
        return fail_errno(error, "cannot open %s to QEMU's user", path);
    return true;
}
