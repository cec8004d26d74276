#include "engine/qemu/spare.h"

#include <fcntl.h>

#include "cow-store/base/file.h"
#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"
#include "engine/qemu/machine-process.h"

#define SPARE_FILE "spare"

enum {
    /* Several times the size of a status file. */
    SPARE_BYTES = 64 << 10,
    PROBE_BYTES = 1 << 20,
};

static bool is_lack_of_room(int number)
{
    return number == ENOSPC || number == EDQUOT;
}

/* Anew, since QEMU's user could have put anything in its place. Sets errno. */
static bool spare_make(const char *path)
{
    unlink(path);
    auto_fd int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0)
        errno = posix_fallocate(fd, 0, SPARE_BYTES);
    return errno == 0;
}

void spare_keep(Machine *machine)
{
    g_autofree char *path = machine_path(machine, SPARE_FILE);
    spare_make(path);
}

void spare_explain(const Runtime *runtime, GError **error)
{
    auto_fd int fd = open(runtime->directory, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    int cause = fd < 0 ? errno : posix_fallocate(fd, 0, PROBE_BYTES);
    if (!is_lack_of_room(cause))
        return;
    g_clear_error(error);
    errno = cause;
    fail_errno(error, "QEMU needs room in %s", runtime->directory);
}

bool spare_release_all(const Runtime *runtime, GError **error)
{
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    g_auto(GStrv) names = directory_list(runtime->directory);
    for (char **name = names; *name; name++) {
        const char *id =
            g_str_has_prefix(*name, MACHINE_PREFIX) ? *name + strlen(MACHINE_PREFIX) : "";
        if (id_is_valid(id))
            g_ptr_array_add(paths, g_build_filename(runtime->directory, *name, SPARE_FILE, NULL));
    }

    /* Only having them all at once shows that the room is there. */
    for (size_t i = 0; i < paths->len; i++)
        if (!spare_make(paths->pdata[i]) && is_lack_of_room(errno))
            return fail_errno(error, "libvirt needs room in %s", runtime->directory);
    for (size_t i = 0; i < paths->len; i++)
        unlink(paths->pdata[i]);
    return true;
}
