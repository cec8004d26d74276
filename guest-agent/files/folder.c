#include "guest-agent/files/folder.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "guest-agent/core/scope.h"

enum {
    OPEN_FLAGS = O_PATH | O_DIRECTORY | O_CLOEXEC,
};

bool folder_make(const Place *place, mode_t mode, const Owner *owner, bool may_exist)
{
    struct stat status;
    if (mkdirat(place->parent, place->name, 0700) < 0)
        return errno == EEXIST && may_exist &&
               fstatat(place->parent, place->name, &status, 0) == 0 && S_ISDIR(status.st_mode);
    /* Whoever may write to the parent could have put a symlink there by now. */
    scoped_fd folder =
        openat(place->parent, place->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return folder >= 0 && (!owner || owner_give(owner, folder, place->parent, NULL)) &&
           fstat(folder, &status) == 0 && fchmod(folder, mode | (status.st_mode & S_ISGID)) == 0;
}

static int folder_enter(int parent, Path name, const Owner *owner)
{
    scoped_place place = PLACE_INIT;
    if (!place_open_at(&place, parent, name) ||
        (!folder_make(&place, FOLDER_MODE, owner, false) && errno != EEXIST))
        return -1;
    return openat(place.parent, place.name, OPEN_FLAGS);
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
