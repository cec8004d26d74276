#include "guest-agent/files/ownership.h"

#include <fcntl.h>
#include <string.h>

#include "guest-agent/core/loop.h"
#include "guest-agent/core/scope.h"
#include "guest-agent/core/user.h"

enum {
    OPEN_FLAGS = O_PATH | O_DIRECTORY | O_CLOEXEC,
};

static const char *default_user = "";

void owner_set_default(const char *user)
{
    default_user = user;
}

/* The loop looks users up too, and only one thread at a time may. */
bool owner_find(const char *name, Owner *owner, Failure *failure)
{
    scoped(user_clear) User user = {0};
    pthread_mutex_lock(&loop_mutex);
    bool found = user_find(name, USER_PASSWD_FILE, USER_GROUP_FILE, &user, failure);
    pthread_mutex_unlock(&loop_mutex);
    *owner = (Owner){user.uid, user.gid, .is_named = true};
    return found;
}

bool owner_choose(const char *name, Owner *owner, Failure *failure)
{
    /* To chown(1) this means the group alone, and here it would mean root. */
    if (*name == ':')
        return failure_set(failure, AGENT__CODE__CODE_INVALID, "the owner '%s' has no user", name);
    if (*name)
        return owner_find(name, owner, failure);
    *owner = (Owner){.uid = -1, .gid = -1};
    bool found = !*default_user || owner_find(default_user, owner, failure);
    owner->is_named = false;
    return found;
}

bool owner_give(const Owner *owner, int fd, int parent, const struct stat *replaced)
{
    if (owner->is_named)
        return fchownat(fd, "", owner->uid, owner->gid, AT_EMPTY_PATH) == 0;
    if (replaced)
        return fchownat(fd, "", replaced->st_uid, replaced->st_gid, AT_EMPTY_PATH) == 0;
    if (owner->uid == (uid_t)-1)
        return true;
    /* A setgid folder has given its group, as it would to a file that the user made. */
    struct stat folder;
    return fstat(parent, &folder) == 0 &&
           fchownat(fd, "", owner->uid, folder.st_mode & S_ISGID ? (gid_t)-1 : owner->gid,
                    AT_EMPTY_PATH) == 0;
}

bool folder_make(const AtPath *at, mode_t mode, const Owner *owner, bool may_exist)
{
    struct stat status;
    if (mkdirat(at->parent, at->name, 0700) < 0)
        return errno == EEXIST && may_exist && fstatat(at->parent, at->name, &status, 0) == 0 &&
               S_ISDIR(status.st_mode);
    /* Whoever may write to the parent could have put a symlink there by now. */
    scoped_fd folder =
        openat(at->parent, at->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return folder >= 0 && (!owner || owner_give(owner, folder, at->parent, NULL)) &&
           fstat(folder, &status) == 0 && fchmod(folder, mode | (status.st_mode & S_ISGID)) == 0;
}

static int folder_enter(int parent, Path name, const Owner *owner)
{
    scoped_at_path at = AT_PATH_INIT;
    if (!at_path_open_from(&at, parent, name) ||
        (!folder_make(&at, FOLDER_MODE, owner, false) && errno != EEXIST))
        return -1;
    return openat(at.parent, at.name, OPEN_FLAGS);
}

bool folder_make_all(Path path, const Owner *owner)
{
    scoped_fd folder = open("/", OPEN_FLAGS);
    while (folder >= 0 && path.len > 0) {
        const uint8_t *slash = memchr(path.data, '/', path.len);
        const Path name = {slash ? (size_t)(slash - path.data) + 1 : path.len, path.data};
        scoped_fd parent = folder;
        folder = folder_enter(parent, name, owner);
        path = (Path){path.len - name.len, path.data + name.len};
    }
    return folder >= 0;
}
