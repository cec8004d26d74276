#include "cow-store/base/file.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/scope.h"

/* Adds the result of one read or write to `*done`. False if the transfer cannot go on. */
static bool advance(size_t *done, ssize_t result)
{
    if (result > 0)
        *done += (size_t)result;
    else if (result == 0)
        errno = EIO;
    return result > 0 || errno == EINTR;
}

bool file_read_at(int fd, void *data, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;)
        if (!advance(&done, pread(fd, (char *)data + done, size - done, (off_t)(offset + done))))
            return false;
    return true;
}

bool file_write_at(int fd, const void *data, size_t size, uint64_t offset)
{
    const char *bytes = data;
    for (size_t done = 0; done < size;)
        if (!advance(&done, pwrite(fd, bytes + done, size - done, (off_t)(offset + done))))
            return false;
    return true;
}

bool file_write(int fd, const void *data, size_t size)
{
    for (size_t done = 0; done < size;)
        if (!advance(&done, write(fd, (const char *)data + done, size - done)))
            return false;
    return true;
}

static TineError code_for_file_error(const GError *cause)
{
    switch (cause->code) {
    case G_FILE_ERROR_NOENT:
        return TINE_ERROR_FILE_MISSING;
    case G_FILE_ERROR_NOMEM:
    case G_FILE_ERROR_MFILE:
    case G_FILE_ERROR_NFILE:
        return TINE_ERROR_EXHAUSTED;
    default:
        return TINE_ERROR_FAILED;
    }
}

char *file_load(const char *path, size_t *size, GError **error)
{
    char *content = NULL;
    g_autoptr(GError) cause = NULL;
    if (!g_file_get_contents(path, &content, size, &cause))
        fail(error, code_for_file_error(cause), "%s", cause->message);
    return content;
}

bool file_save(const char *path, const void *data, size_t size, GError **error)
{
    auto_fd int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0 || !file_write(fd, data, size))
        return fail_errno(error, "cannot write %s", path);
    return true;
}

bool file_replace(const char *path, const void *data, size_t size, bool durable, GError **error)
{
    g_autofree char *draft = g_strconcat(path, ".new", NULL);
    auto_fd int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0 || !file_write(fd, data, size) || (durable && fsync(fd) < 0) ||
        (durable && !fault_check("file.rename", NULL)) || rename(draft, path) < 0) {
        fail_errno(error, "cannot write %s", path);
        unlink(draft);
        return false;
    }
    if (!durable)
        return true;
    fault_point("file.renamed");
    g_autofree char *directory = g_path_get_dirname(path);
    return directory_sync(directory, error);
}

static bool is_same_file(const struct stat *status, const char *path)
{
    struct stat other;
    return stat(path, &other) == 0 && other.st_dev == status->st_dev &&
           other.st_ino == status->st_ino;
}

bool paths_are_same(const char *first, const char *second)
{
    struct stat status;
    return stat(first, &status) == 0 && is_same_file(&status, second);
}

bool file_is_at(int fd, const char *path)
{
    struct stat status;
    return fstat(fd, &status) == 0 && is_same_file(&status, path);
}

bool file_is_deleted(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && status.st_nlink == 0;
}

void file_set_ofd_lock(int fd, bool marked)
{
    fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = marked ? F_RDLCK : F_UNLCK});
}

bool file_has_ofd_lock(int fd)
{
    struct flock lock = {.l_type = F_WRLCK};
    return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

int directory_hold(const char *path, GError **error)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        fail_errno(error, "cannot open the folder %s", path);
    else
        flock(fd, LOCK_SH | LOCK_NB);
    return fd;
}

bool directory_make(const char *path, mode_t mode, GError **error)
{
    if (g_mkdir_with_parents(path, (int)mode) < 0)
        return fail_errno(error, "cannot make the folder %s", path);
    return true;
}

bool directory_sync(const char *path, GError **error)
{
    auto_fd int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || fsync(fd) < 0)
        return fail_errno(error, "cannot sync the folder %s", path);
    return true;
}

GStrv directory_read(const char *path, GError **error)
{
    g_autoptr(GError) cause = NULL;
    g_autoptr(GDir) directory = g_dir_open(path, 0, &cause);
    if (cause && cause->code != G_FILE_ERROR_NOENT) {
        fail(error, code_for_file_error(cause), "%s", cause->message);
        return NULL;
    }
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    for (const char *name; directory && (name = g_dir_read_name(directory));)
        g_strv_builder_add(names, name);
    return g_strv_builder_end(names);
}

GStrv directory_list(const char *path)
{
    return directory_read(path, NULL) ?: g_new0(char *, 1);
}

/* It goes by descriptors, so that a symlink put into the folder cannot lead it to another. */
static bool remove_at(int parent, const char *name)
{
    if (unlinkat(parent, name, 0) == 0 || errno == ENOENT)
        return true;
    if (errno != EISDIR)
        return false;
    /* A mount point fails here as busy, and so is not entered. */
    if (unlinkat(parent, name, AT_REMOVEDIR) == 0)
        return true;
    if (errno != ENOTEMPTY && errno != EEXIST)
        return false;
    auto_fd int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT;
    g_autofree char *opened = g_strdup_printf("/proc/self/fd/%d", fd);
    g_auto(GStrv) children = directory_list(opened);
    for (char **child = children; *child; child++)
        if (!remove_at(fd, *child))
            return false;
    return unlinkat(parent, name, AT_REMOVEDIR) == 0 || errno == ENOENT;
}

bool path_remove(const char *path, GError **error)
{
    return remove_at(AT_FDCWD, path) || fail_errno(error, "cannot remove %s", path);
}
