/* The file of an export holds its size and then, once it is bound, the path of its disk with a zero
 * byte at the end. The server has a lock on the file while it serves a request. */
#include "cow-store/disk/export.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"

enum {
    PATH_OFFSET = sizeof(uint64_t)
};

GStrv disk_server_argv(const char *program, const char *store_directory, const char *exports,
                       GError **error)
{
    if (access(program, X_OK) < 0) {
        fail_errno(error, "cannot run %s", program);
        return NULL;
    }
    return g_strdupv((char *[]){(char *)program, (char *)store_directory, (char *)exports, NULL});
}

static char *export_path(const char *exports, const char *name, GError **error)
{
    if (id_is_valid(name))
        return g_build_filename(exports, name, NULL);
    fail(error, TINE_ERROR_INVALID, "the name of an export is %d hexadecimal digits", ID_LENGTH);
    return NULL;
}

char *export_create(const char *exports, uint64_t size_bytes, GError **error)
{
    g_autofree char *name = id_generate();
    g_autofree char *path = g_build_filename(exports, name, NULL);
    if (!directory_make(exports, 0700, error))
        return NULL;
    auto_fd int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || !fault_check("export.create", NULL) ||
        !file_write(fd, &size_bytes, sizeof size_bytes)) {
        fail_errno(error, "cannot make an export in %s", exports);
        unlink(path);
        return NULL;
    }
    return g_steal_pointer(&name);
}

bool export_bind(const char *exports, const char *name, const Disk *disk, GError **error)
{
    uint64_t size_bytes;
    auto_fd int fd = export_file_open(exports, name, &size_bytes, error);
    if (fd < 0)
        return false;
    const char *directory = disk_directory(disk);
    if (size_bytes != disk_base(disk).size_bytes)
        return fail(error, TINE_ERROR_INVALID,
                    "the disk %s has %" PRIu64 " bytes, but the export has %" PRIu64, directory,
                    disk_base(disk).size_bytes, size_bytes);
    g_autofree char *bound = export_file_read_disk(fd, NULL);
    if (bound)
        return fail(error, TINE_ERROR_WRONG_STATE, "the export is already bound to %s", bound);
    if (!fault_check("export.bind", NULL) ||
        !file_write_at(fd, directory, strlen(directory) + 1, PATH_OFFSET))
        return fail_errno(error, "cannot bind an export to %s", directory);
    return true;
}

bool export_exists(const char *exports, const char *name)
{
    g_autofree char *path = export_path(exports, name, NULL);
    return path && access(path, F_OK) == 0;
}

bool export_restore(const char *exports, const char *name, const Disk *disk, GError **error)
{
    g_autofree char *path = export_path(exports, name, error);
    if (!path || !directory_make(exports, 0700, error))
        return false;
    auto_fd int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    const char *directory = disk_directory(disk);
    g_autofree char *bound = fd >= 0 ? export_file_read_disk(fd, NULL) : NULL;
    uint64_t size_bytes = disk_base(disk).size_bytes;
    return g_strcmp0(bound, directory) == 0 ||
           (fd >= 0 && file_write(fd, &size_bytes, sizeof size_bytes) &&
            file_write(fd, directory, strlen(directory) + 1)) ||
           fail_errno(error, "cannot write %s", path);
}

bool export_remove(const char *exports, const char *name, GError **error)
{
    fault_point("export.remove");
    g_autofree char *path = export_path(exports, name, error);
    /* On a full disk that copies on write even this can fail, which must not stop a removal. */
    if (path && truncate(path, 0) < 0 && errno != ENOENT)
        g_message("cannot empty %s: %s", path, g_strerror(errno));
    return path && path_remove(path, error);
}

bool export_is_busy(const char *exports, const char *name)
{
    uint64_t size_bytes;
    auto_fd int fd = export_file_open(exports, name, &size_bytes, NULL);
    return fd >= 0 && file_has_ofd_lock(fd);
}

int export_file_open(const char *exports, const char *name, uint64_t *size_bytes, GError **error)
{
    g_autofree char *path = export_path(exports, name, error);
    if (!path)
        return -1;
    auto_fd int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0 || !file_read_at(fd, size_bytes, sizeof *size_bytes, 0)) {
        fail_errno(error, "cannot open an export in %s", exports);
        return -1;
    }
    return g_steal_fd(&fd);
}

char *export_file_read_disk(int fd, GError **error)
{
    char path[PATH_MAX];
    ssize_t size = pread(fd, path, sizeof path, PATH_OFFSET);
    if (size > 0 && path[size - 1] == '\0')
        return g_strdup(path);
    if (size < 0)
        fail_errno(error, "cannot read an export");
    else
        fail(error, TINE_ERROR_WRONG_STATE, "the export is not bound to a disk");
    return NULL;
}

bool export_file_check(int fd, GError **error)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return fail_errno(error, "cannot read an export");
    return status.st_size > 0 ||
           fail(error, TINE_ERROR_FILE_MISSING, "the export has been removed");
}

void export_file_mark_busy(int fd, bool busy)
{
    file_set_ofd_lock(fd, busy);
}
