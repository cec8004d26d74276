#include "engine/host/runtime.h"

#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "cow-store/base/file.h"
#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"
#include "snapshot/name.h"

#define NAME_TEMPLATE "tine-XXXXXX"
/* A link whose text is the id of the host's boot. */
#define BOOT_LINK "boot"
#define HOME_LINK "home"
/* In the home. */
#define RUNTIME_LINK "run"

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

/* If our folder was deleted, another user may have made one of the same name. */
static bool is_own_folder(const char *directory)
{
    struct stat status;
    return lstat(directory, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid();
}

static char *read_link(const char *folder, const char *name)
{
    g_autofree char *link = g_build_filename(folder, name, NULL);
    return g_file_read_link(link, NULL);
}

static bool set_link(const char *folder, const char *name, const char *target, GError **error)
{
    g_autofree char *present = read_link(folder, name);
    if (g_strcmp0(present, target) == 0)
        return true;
    g_autofree char *link = g_build_filename(folder, name, NULL);
    unlink(link);
    return symlink(target, link) == 0 || fail_errno(error, "cannot link %s to %s", link, target);
}

bool runtime_leads_back(const char *directory, const char *home)
{
    g_autofree char *back = g_build_filename(directory, HOME_LINK, NULL);
    return is_own_folder(directory) && paths_are_same(back, home);
}

/* A copy of a home has the `run` link too, so the folder must also link back to this home. */
static char *find_existing(const char *home)
{
    g_autofree char *directory = read_link(home, RUNTIME_LINK);
    return directory && runtime_leads_back(directory, home) ? g_steal_pointer(&directory) : NULL;
}

static bool link_with_home(const char *directory, const char *home, GError **error)
{
    return set_link(directory, BOOT_LINK, host_boot_id(), error) &&
           (runtime_leads_back(directory, home) || set_link(directory, HOME_LINK, home, error)) &&
           set_link(home, RUNTIME_LINK, directory, error);
}

bool runtime_claim(const char *directory, const char *home, bool is_trusted, GError **error)
{
    g_autofree char *name = g_path_get_basename(directory);
    g_autofree char *back = g_build_filename(directory, HOME_LINK, NULL);
    bool is_runtime = g_str_has_prefix(name, "tine-") && strlen(name) == strlen(NAME_TEMPLATE) &&
                      is_own_folder(directory);
    bool is_taken = access(back, F_OK) == 0 && !paths_are_same(back, home);
    return !is_runtime || (is_taken && !is_trusted) || link_with_home(directory, home, error);
}

void runtime_disclaim(const char *directory, const char *home)
{
    g_autofree char *link = g_build_filename(home, RUNTIME_LINK, NULL);
    g_autofree char *target = read_link(home, RUNTIME_LINK);
    if (g_strcmp0(target, directory) == 0)
        unlink(link);
}

/* Where the folder outlives a restart of the host, libvirt would find its old process ids in it,
 * and kill whatever has them now. */
char *runtime_find(const char *home)
{
    g_autofree char *directory = find_existing(home);
    if (!directory)
        return NULL;
    g_autofree char *boot_id = read_link(directory, BOOT_LINK);
    if (!boot_id || g_str_equal(boot_id, host_boot_id()))
        return g_steal_pointer(&directory);
    path_remove(directory, NULL);
    return NULL;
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
    g_autofree char *directory = g_build_filename(parent, NAME_TEMPLATE, NULL);
    if (!g_mkdtemp(directory)) {
        fail_errno(error, "cannot make a runtime folder in %s", parent);
        return NULL;
    }
    if (!link_with_home(directory, home, error)) {
        path_remove(directory, NULL);
        return NULL;
    }
    return g_steal_pointer(&directory);
}

static bool runtime_lock(Runtime *runtime, GError **error)
{
    if (!runtime_share(runtime, runtime->directory, runtime->user.name ? 0710 : 0700, error))
        return false;
    fd_clear(&runtime->lock_fd);
    runtime->lock_fd = directory_hold(runtime->directory, error);
    return runtime->lock_fd >= 0;
}

Runtime *runtime_open(const char *home, GError **error)
{
    g_autoptr(Runtime) runtime = g_new(Runtime, 1);
    *runtime = (Runtime){.directory = runtime_find(home), .lock_fd = -1};
    if (!qemu_user_find(&runtime->user, error))
        return NULL;
    if (!runtime->directory)
        runtime->directory = make_new(home, error);
    return runtime->directory && runtime_lock(runtime, error) ? g_steal_pointer(&runtime) : NULL;
}

bool runtime_has_all_files(const Runtime *runtime, const char *home)
{
    g_autofree char *directory = find_existing(home);
    return directory && file_is_at(runtime->lock_fd, directory);
}

bool runtime_has(const Runtime *runtime, const char *const *names)
{
    for (; *names; names++)
        if (faccessat(runtime->lock_fd, *names, F_OK, 0) < 0)
            return false;
    return true;
}

bool runtime_repair(Runtime *runtime, const char *home, GError **error)
{
    if (!directory_make(runtime->directory, 0700, error))
        return false;
    if (!is_own_folder(runtime->directory))
        return fail(error, TINE_ERROR_WRONG_STATE,
                    "the runtime folder %s was deleted, and somebody has taken its name; after "
                    "'tine engine stop', the next engine makes another",
                    runtime->directory);
    return link_with_home(runtime->directory, home, error) && runtime_lock(runtime, error);
}

void runtime_free(Runtime *runtime)
{
    fd_clear(&runtime->lock_fd);
    g_free(runtime->directory);
    g_free(runtime);
}

bool runtime_remove(const Runtime *runtime, const char *home, GError **error)
{
    if (is_own_folder(runtime->directory) && !path_remove(runtime->directory, error))
        return false;
    runtime_disclaim(runtime->directory, home);
    return true;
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
