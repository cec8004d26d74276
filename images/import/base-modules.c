#include "images/import/base-modules.h"

#include <ext2fs/ext2fs.h>
#include <fcntl.h>

#include "cow-store/base/file.h"

#define MODULES "/usr/lib/modules"

typedef struct {
    ext2_filsys fs;
    const char *path; /* of the folder's copy */
    GError **error;
    bool failed;
} Extraction;

static bool fail_code(errcode_t code, GError **error)
{
    initialize_ext2_error_table();
    return fail(error, TINE_ERROR_DAMAGED, "cannot read the kernel's modules from 'base': %s",
                error_message(code));
}

static bool extract_file(ext2_filsys fs, ext2_ino_t number, unsigned size, const char *path,
                         GError **error)
{
    ext2_file_t file;
    errcode_t code = ext2fs_file_open(fs, number, 0, &file);
    if (code)
        return fail_code(code, error);
    g_autofree void *content = g_malloc(size + 1);
    code = ext2fs_file_read(file, content, size, &size);
    ext2fs_file_close(file);
    return code ? fail_code(code, error) : file_save(path, content, size, error);
}

static bool extract_folder(ext2_filsys fs, ext2_ino_t number, const char *path, GError **error);

static int extract_entry(struct ext2_dir_entry *entry, int offset, int size, char *block,
                         void *data)
{
    Extraction *extraction = data;
    g_autofree char *name = g_strndup(entry->name, (size_t)ext2fs_dirent_name_len(entry));
    if (*name == '.' || strchr(name, '/'))
        return 0;
    g_autofree char *path = g_build_filename(extraction->path, name, NULL);
    struct ext2_inode inode;
    errcode_t code = ext2fs_read_inode(extraction->fs, entry->inode, &inode);
    if (code)
        extraction->failed = !fail_code(code, extraction->error);
    else if (S_ISDIR(inode.i_mode))
        extraction->failed = !extract_folder(extraction->fs, entry->inode, path, extraction->error);
    else if (S_ISREG(inode.i_mode))
        extraction->failed =
            !extract_file(extraction->fs, entry->inode, inode.i_size, path, extraction->error);
    return extraction->failed ? DIRENT_ABORT : 0;
}

static bool extract_folder(ext2_filsys fs, ext2_ino_t number, const char *path, GError **error)
{
    if (!directory_make(path, 0700, error))
        return false;
    Extraction extraction = {.fs = fs, .path = path, .error = error};
    errcode_t code = ext2fs_dir_iterate(fs, number, 0, NULL, extract_entry, &extraction);
    return !extraction.failed && (!code || fail_code(code, error));
}

bool base_modules_extract(int disk_fd, const char *directory, Kernel *kernel, GError **error)
{
    /* libext2fs closes it. */
    g_autofree char *fd = g_strdup_printf("%d", fcntl(disk_fd, F_DUPFD_CLOEXEC, 0));
    ext2_filsys fs;
    errcode_t code = ext2fs_open(fd, EXT2_FLAG_64BITS, 0, 0, unixfd_io_manager, &fs);
    if (code)
        return fail_code(code, error);
    ext2_ino_t number;
    code = ext2fs_namei(fs, EXT2_ROOT_INO, EXT2_ROOT_INO, MODULES, &number);
    bool extracted = code ? fail_code(code, error) : extract_folder(fs, number, directory, error);
    ext2fs_close_free(&fs);
    if (!extracted)
        return false;

    g_auto(GStrv) versions = directory_list(directory);
    if (g_strv_length(versions) != 1)
        return fail(error, TINE_ERROR_DAMAGED, "'base' must have the modules of one kernel");
    kernel->version = g_strdup(versions[0]);
    kernel->modules = g_canonicalize_filename(versions[0], directory);
    return true;
}

static bool install(const char *from, const char *to, Rootfs *rootfs, GError **error)
{
    if (!g_file_test(from, G_FILE_TEST_IS_DIR)) {
        size_t size;
        g_autofree char *content = file_load(from, &size, error);
        return content && rootfs_make_file(rootfs, to, content, size, error);
    }
    g_auto(GStrv) names = directory_list(from);
    for (char **name = names; *name; name++) {
        g_autofree char *child_from = g_build_filename(from, *name, NULL);
        g_autofree char *child_to = g_build_filename(to, *name, NULL);
        if (!install(child_from, child_to, rootfs, error))
            return false;
    }
    return true;
}

bool base_modules_install(const Kernel *kernel, Rootfs *rootfs, GError **error)
{
    g_autofree char *path = g_build_filename("/lib/modules", kernel->version, NULL);
    rootfs_begin_layer(rootfs);
    return (rootfs_hide(rootfs, path, false, error) &&
            install(kernel->modules, path, rootfs, error)) ||
           fail_context(error, "cannot add %s", path);
}
