#include "grpc-api/clients/cli/streams/output-file.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "grpc-api/clients/common/signals.h"

struct OutputFile {
    char *path;
    char *temporary; /* NULL where `path` is written directly */
    int fd;
};

bool output_file_check(Invocation *invocation, const char *what, GError **error)
{
    const char *path = invocation_text(invocation, "output");
    if (!*path)
        return invocation_misuse(invocation, error, "%s needs -o FILE", invocation->command->name);
    if (g_str_equal(path, "-") && invocation_has(invocation, "json"))
        return invocation_misuse(invocation, error, "-o - and --json cannot share stdout");
    if (g_str_equal(path, "-") && isatty(STDOUT_FILENO))
        return invocation_misuse(invocation, error, "-o - would write %s to the terminal", what);
    return true;
}

static void remove_temporary(void *path)
{
    unlink(path);
}

static int open_temporary(OutputFile *file, mode_t mode)
{
    g_autofree char *folder = g_path_get_dirname(file->path);
    g_autofree char *temporary = g_build_filename(folder, ".tine-XXXXXX", NULL);
    int fd = g_mkstemp_full(temporary, O_WRONLY | O_CLOEXEC, (int)mode);
    if (fd >= 0) {
        file->temporary = g_steal_pointer(&temporary);
        signal_cleanup_set(remove_temporary, file->temporary);
    }
    return fd;
}

static bool fail_writing(const OutputFile *file, GError **error)
{
    return fail_errno(error, "cannot write %s", file->path);
}

/* A symlink stays, and the file behind it is replaced. Those in /dev and /proc are written
 * directly. */
static char *path_resolve(const char *path)
{
    bool special = g_str_equal(path, "-") || g_str_has_prefix(path, "/dev/") ||
                   g_str_has_prefix(path, "/proc/");
    bool follows = !special && g_file_test(path, G_FILE_TEST_IS_SYMLINK);
    return (follows ? realpath(path, NULL) : NULL) ?: g_strdup(path);
}

OutputFile *output_file_open(const char *path, mode_t mode, GError **error)
{
    g_autoptr(OutputFile) file = g_new(OutputFile, 1);
    *file = (OutputFile){.path = path_resolve(path)};
    struct stat present;
    if (g_str_equal(path, "-"))
        file->fd = dup(STDOUT_FILENO);
    else if (lstat(file->path, &present) < 0)
        file->fd = open_temporary(file, mode);
    else if (S_ISREG(present.st_mode))
        file->fd = open_temporary(file, present.st_mode & 0777);
    else
        file->fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode);
    return file->fd >= 0 || fail_writing(file, error) ? g_steal_pointer(&file) : NULL;
}

bool output_file_write(OutputFile *file, const void *data, size_t size, GError **error)
{
    return file_write(file->fd, data, size) || fail_writing(file, error);
}

bool output_file_commit(OutputFile *file, GError **error)
{
    if (!file->temporary)
        return true;
    if (fdatasync(file->fd) < 0 || rename(file->temporary, file->path) < 0)
        return fail_writing(file, error);
    signal_cleanup_set(NULL, NULL);
    g_clear_pointer(&file->temporary, g_free);
    /* A folder that we may only write to cannot be synced, nor can any on some file systems. */
    g_autofree char *folder = g_path_get_dirname(file->path);
    auto_fd int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 || fsync(fd) == 0 || errno == EINVAL || fail_writing(file, error);
}

void output_file_free(OutputFile *file)
{
    if (file->temporary) {
        remove_temporary(file->temporary);
        signal_cleanup_set(NULL, NULL);
    }
    fd_clear(&file->fd);
    g_free(file->temporary);
    g_free(file->path);
    g_free(file);
}
