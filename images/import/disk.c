#include "images/import/disk.h"

#include <fcntl.h>
#include <sys/resource.h>

#include "cow-store/base/scope.h"
#include "images/appliance/appliance.h"
#include "images/programs/assembler.h"
#include "images/programs/tool.h"
#include "images/rootfs/unpack.h"
#include "snapshot/name.h"

#define ARCHIVE "files.tar"

static void note_corruption(const char *line, void *first)
{
    if (!*(char **)first &&
        (g_str_has_prefix(line, "ERROR") || g_str_has_prefix(line, "qemu-img:")))
        *(char **)first = g_strdup(line);
}

/* QEMU would read what is cut off as zeros. The check also fails for leaks, which do no harm. */
static bool check_qcow2(const char *path, Task *task, GError **error)
{
    g_autofree char *corruption = NULL;
    Tool tool = {
        .name = "qemu-img",
        .argv = (const char *[]){"qemu-img", "check", "-f", "qcow2", path, NULL},
        .on_line = note_corruption,
        .data = &corruption,
    };
    return tool_run(&tool, task, NULL) || !corruption ||
           fail(error, TINE_ERROR_INVALID, "the disk is damaged or cut short: %s", corruption);
}

/* Mounting */

static bool mount_at(guestfs_h *guestfs, const char *device, const char *path, GError **error)
{
    g_autofree char *quoted = name_quote(path);
    g_autofree char *action = g_strconcat("mount the disk's ", quoted, NULL);
    return guestfs_mount_ro(guestfs, device, path) == 0 || fail_guestfs(guestfs, action, error);
}

static int compare_pairs(const void *first, const void *second)
{
    return strcmp(*(char *const *)first, *(char *const *)second);
}

/* Mounts what fstab lists, except file systems on other disks and the EFI partition. */
static bool mount_system(guestfs_h *guestfs, const char *root, GStrv file_systems, GError **error)
{
    g_auto(GStrv) mounts = guestfs_inspect_get_mountpoints(guestfs, root);
    if (!mounts)
        return fail_guestfs(guestfs, "read the disk's fstab", error);
    qsort(mounts, g_strv_length(mounts) / 2, 2 * sizeof *mounts, compare_pairs);
    if (!mount_at(guestfs, root, "/", error))
        return false;
    for (char **pair = mounts; *pair; pair += 2) {
        bool is_firmware = g_str_equal(pair[0], "/boot/efi") || g_str_equal(pair[0], "/efi");
        g_autofree char *device = guestfs_canonical_device_name(guestfs, pair[1]);
        if (!g_str_equal(pair[0], "/") && !is_firmware &&
            g_strv_contains((const char *const *)file_systems, device ?: pair[1]) &&
            !mount_at(guestfs, pair[1], pair[0], error))
            return false;
    }
    return true;
}

static bool mount_all(guestfs_h *guestfs, GError **error)
{
    g_auto(GStrv) file_systems = guestfs_list_filesystems(guestfs);
    if (!file_systems)
        return fail_guestfs(guestfs, "list the disk's file systems", error);
    const char *last = NULL;
    unsigned count = 0;
    for (char **pair = file_systems; *pair; pair += 2) {
        if (!g_str_equal(pair[1], "swap") && !g_str_equal(pair[1], "unknown")) {
            last = pair[0];
            count++;
        }
    }
    if (count == 0)
        return fail(error, TINE_ERROR_INVALID, "the disk has no file system that can be read");
    if (count == 1)
        return mount_at(guestfs, last, "/", error);

    g_auto(GStrv) roots = guestfs_inspect_os(guestfs);
    if (!roots)
        return fail_guestfs(guestfs, "inspect the disk", error);
    if (g_strv_length(roots) != 1)
        return fail(error, TINE_ERROR_INVALID,
                    "the disk must have one system with an /etc/fstab, and has %u",
                    g_strv_length(roots));
    g_autofree char *type = guestfs_inspect_get_type(guestfs, roots[0]);
    if (g_strcmp0(type, "linux") != 0)
        return fail(error, TINE_ERROR_UNSUPPORTED, "the system on the disk is not Linux");
    return mount_system(guestfs, roots[0], file_systems, error);
}

/* Copying */

/* ACLs come as attributes, which have ids where tar's text would have names. */
static bool save_archive(guestfs_h *guestfs, const UnpackLimit *limit, GError **error)
{
    struct rlimit own;
    getrlimit(RLIMIT_FSIZE, &own);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIN(limit->max_bytes, own.rlim_cur), own.rlim_max});
    int status = guestfs_tar_out_opts(guestfs, "/", ARCHIVE, GUESTFS_TAR_OUT_OPTS_NUMERICOWNER,
                                      true, GUESTFS_TAR_OUT_OPTS_XATTRS, true, -1);
    setrlimit(RLIMIT_FSIZE, &own);
    struct stat archive;
    if (stat(ARCHIVE, &archive) == 0 && (uint64_t)archive.st_size >= limit->max_bytes)
        return unpack_limit_fail(limit, error);
    return status == 0 || fail_guestfs(guestfs, "read the disk's files", error);
}

static bool copy_out(const DiskSource *source, const UnpackLimit *limit, Task *task, GError **error)
{
    const char *format = source->kind == SOURCE_QCOW2 ? "qcow2" : "raw";
    g_autoptr(guestfs_h) guestfs = appliance_start(
        source->kernel, (const char *[]){source->path, NULL}, format, source->kvm, task, error);
    if (!guestfs)
        return false;
    task_report(task, "Reading the disk", 0, 0);
    return mount_all(guestfs, error) && save_archive(guestfs, limit, error);
}

bool disk_read(const DiskSource *source, Rootfs *rootfs, UnpackLimit *limit, Task *task,
               GError **error)
{
    if (!appliance_check_host(error) ||
        (source->kind == SOURCE_QCOW2 && !check_qcow2(source->path, task, error)) ||
        !copy_out(source, limit, task, error))
        return false;
    unlink(source->path);
    auto_fd int fd = open(ARCHIVE, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || unlink(ARCHIVE) < 0)
        return fail_errno(error, "cannot open the disk's files");
    g_autoptr(Decoder) decoder = decoder_new(slice_of_file(fd), limit, task, "Unpacking");
    return rootfs_unpack(rootfs, decoder, ARCHIVE_OF_ROOT, error);
}
