#include "images/appliance/kernel.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"

#define KERNEL_PREFIX "/boot/vmlinuz-"
#define MODULES_PREFIX "/usr/lib/modules/"

typedef struct archive Reader;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Reader, archive_read_free)

static bool fail_reader(Reader *reader, GError **error)
{
    return fail(error, TINE_ERROR_FAILED, "cannot unpack the root file system: %s",
                archive_error_string(reader));
}

static bool save_entry(Reader *reader, const char *path, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(path);
    if (!directory_make(parent, 0700, error))
        return false;
    auto_fd int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail_errno(error, "cannot make %s", path);
    return archive_read_data_into_fd(reader, fd) == ARCHIVE_OK || fail_reader(reader, error);
}

/* Only regular files are made, at names without "..", so none can lead out of `directory`. */
static bool take_entry(Kernel *kernel, Reader *reader, struct archive_entry *entry,
                       const char *directory, GError **error)
{
    if (archive_entry_filetype(entry) != AE_IFREG || !archive_entry_pathname(entry))
        return true;
    g_autofree char *name = g_canonicalize_filename(archive_entry_pathname(entry), "/");
    g_autofree char *path = g_build_filename(directory, name, NULL);
    if (g_str_has_prefix(name, KERNEL_PREFIX)) {
        if (kernel->version)
            return fail(error, TINE_ERROR_INVALID, "the root file system has several kernels");
        kernel->version = g_strdup(name + strlen(KERNEL_PREFIX));
        kernel->path = g_strdup(path);
        kernel->modules = g_build_filename(directory, MODULES_PREFIX, kernel->version, NULL);
    } else if (!g_str_has_prefix(name, MODULES_PREFIX)) {
        return true;
    }
    return save_entry(reader, path, error);
}

static bool take_entries(Kernel *kernel, int rootfs_fd, const char *directory, GError **error)
{
    g_autoptr(Reader) reader = archive_read_new();
    archive_read_support_format_tar(reader);
    if (archive_read_open_fd(reader, rootfs_fd, 65536) != ARCHIVE_OK)
        return fail_reader(reader, error);
    struct archive_entry *entry;
    /* A warning is about a name that the locale cannot show. */
    for (int status; (status = archive_read_next_header(reader, &entry)) != ARCHIVE_EOF;) {
        if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
            return fail_reader(reader, error);
        if (!take_entry(kernel, reader, entry, directory, error))
            return false;
    }
    return kernel->version ||
           fail(error, TINE_ERROR_INVALID, "the root file system has no kernel in /boot");
}

Kernel *kernel_extract(int rootfs_fd, const char *directory, GError **error)
{
    g_autoptr(Kernel) kernel = g_new0(Kernel, 1);
    return take_entries(kernel, rootfs_fd, directory, error) ? g_steal_pointer(&kernel) : NULL;
}

void kernel_free(Kernel *kernel)
{
    g_free(kernel->version);
    g_free(kernel->path);
    g_free(kernel->modules);
    g_free(kernel);
}
