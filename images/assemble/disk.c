#include "images/assemble/disk.h"

#include <fcntl.h>
#include <guestfs.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"

#define DEVICE "/dev/sda"

enum {
    BLOCK_BYTES = 4096,
    CHUNK_BYTES = 4 << 20,
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(guestfs_h, guestfs_close)

/* What follows the first line of a message is advice on debugging libguestfs. */
static bool fail_guestfs(guestfs_h *guestfs, const char *action, GError **error)
{
    const char *message = guestfs_last_error(guestfs);
    return fail(error, TINE_ERROR_FAILED, "libguestfs cannot %s: %.*s", action,
                (int)strcspn(message, "\n"), message);
}

static void keep_log(guestfs_h *guestfs, void *log, uint64_t event, int handle, int flags,
                     const char *text, size_t size, const uint64_t *array, size_t array_size)
{
    g_string_append_len(log, text, (gssize)size);
}

/* libguestfs says only that the launch failed. supermin or QEMU has said why. */
static bool boot_appliance(guestfs_h *guestfs, GError **error)
{
    g_autoptr(GString) log = g_string_new(NULL);
    int handle = guestfs_set_event_callback(guestfs, keep_log, GUESTFS_EVENT_APPLIANCE, 0, log);
    int status = guestfs_launch(guestfs);
    guestfs_delete_event_callback(guestfs, handle);
    if (status == 0)
        return true;
    const char *text = g_strstrip(log->str);
    if (!*text)
        return fail_guestfs(guestfs, "start its appliance", error);
    const char *newline = strrchr(text, '\n');
    return fail(error, TINE_ERROR_FAILED, "libguestfs cannot start its appliance: %s",
                newline ? newline + 1 : text);
}

static bool launch(guestfs_h *guestfs, const DiskPlan *plan, const char *directory,
                   const char *disk, GError **error)
{
    guestfs_set_error_handler(guestfs, NULL, NULL);
    if (guestfs_set_backend(guestfs, "direct") < 0 ||
        (!plan->kvm && guestfs_set_backend_setting(guestfs, "force_tcg", "1") < 0) ||
        guestfs_set_tmpdir(guestfs, directory) < 0 ||
        guestfs_set_cachedir(guestfs, directory) < 0 ||
        guestfs_set_recovery_proc(guestfs, false) < 0 ||
        guestfs_set_append(guestfs, "cryptomgr.notests mitigations=off") < 0 ||
        guestfs_disk_create(guestfs, disk, "raw", (int64_t)plan->size_bytes, -1) < 0 ||
        guestfs_add_drive_opts(guestfs, disk, GUESTFS_ADD_DRIVE_OPTS_FORMAT, "raw",
                               GUESTFS_ADD_DRIVE_OPTS_CACHEMODE, "unsafe",
                               GUESTFS_ADD_DRIVE_OPTS_DISCARD, "enable", -1) < 0)
        return fail_guestfs(guestfs, "prepare the disk", error);
    return boot_appliance(guestfs, error);
}

/* Inode tables are zeroed now, or every VM would write them in its first minutes. */
static bool format(guestfs_h *guestfs, GError **error)
{
    if (guestfs_mke2fs(guestfs, DEVICE, GUESTFS_MKE2FS_FSTYPE, "ext4", GUESTFS_MKE2FS_BLOCKSIZE,
                       (int64_t)BLOCK_BYTES, GUESTFS_MKE2FS_LAZYITABLEINIT, false, -1) < 0 ||
        guestfs_mount(guestfs, DEVICE, "/") < 0)
        return fail_guestfs(guestfs, "make the file system", error);
    return true;
}

/* The archive reaches libguestfs through a pipe: it would open a file by name, which our user may
 * not be allowed to, and it reports no progress. */
typedef struct {
    int rootfs_fd;
    int pipe_fd;
    Task *task;
    GError *error;
} Feed;

static void *feed_run(void *data)
{
    Feed *feed = data;
    auto_fd int pipe_fd = feed->pipe_fd;
    off_t size = lseek(feed->rootfs_fd, 0, SEEK_END);
    for (off_t done = 0; done < size;) {
        off_t before = done;
        if (sendfile(pipe_fd, feed->rootfs_fd, &done, CHUNK_BYTES) <= 0) {
            fail_errno(&feed->error, "cannot read the root file system");
            break;
        }
        if (before / CHUNK_BYTES != done / CHUNK_BYTES || done == size)
            task_report(feed->task, "Writing the disk", (uint64_t)done, (uint64_t)size);
    }
    return NULL;
}

static bool fill(guestfs_h *guestfs, int rootfs_fd, Task *task, GError **error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(error, "cannot make a pipe");
    Feed feed = {.rootfs_fd = rootfs_fd, .pipe_fd = ends[1], .task = task};
    GThread *thread = g_thread_new("feed", feed_run, &feed);
    g_autofree char *path = g_strdup_printf("/dev/fd/%d", ends[0]);
    int status = guestfs_tar_in_opts(guestfs, path, "/", GUESTFS_TAR_IN_OPTS_XATTRS, true,
                                     GUESTFS_TAR_IN_OPTS_ACLS, true, -1);
    close(ends[0]);
    g_thread_join(thread);
    g_autoptr(GError) feed_error = feed.error;
    if (status < 0)
        return fail_guestfs(guestfs, "fill the file system", error);
    if (feed_error) {
        g_propagate_error(error, g_steal_pointer(&feed_error));
        return false;
    }
    return true;
}

static bool finish(guestfs_h *guestfs, GError **error)
{
    if (guestfs_umount_all(guestfs) < 0 || guestfs_shutdown(guestfs) < 0)
        return fail_guestfs(guestfs, "finish the disk", error);
    return true;
}

static bool copy_range(int from, int to, off_t offset, off_t end)
{
    if (lseek(to, offset, SEEK_SET) < 0)
        return false;
    while (offset < end)
        if (sendfile(to, from, &offset, (size_t)(end - offset)) <= 0)
            return false;
    return true;
}

static bool copy_sparse(const char *disk, const DiskPlan *plan, GError **error)
{
    auto_fd int fd = open(disk, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || ftruncate(plan->output_fd, (off_t)plan->size_bytes) < 0)
        return fail_errno(error, "cannot copy the disk");
    for (off_t start, end = 0; (start = lseek(fd, end, SEEK_DATA)) >= 0;) {
        end = lseek(fd, start, SEEK_HOLE);
        if (end < 0 || !copy_range(fd, plan->output_fd, start, end))
            break;
    }
    /* ENXIO is how SEEK_DATA says that no data is left. */
    return errno == ENXIO || fail_errno(error, "cannot copy the disk");
}

bool disk_make(const DiskPlan *plan, const Kernel *kernel, const char *directory, Task *task,
               GError **error)
{
    g_setenv("SUPERMIN_KERNEL", kernel->path, true);
    g_setenv("SUPERMIN_KERNEL_VERSION", kernel->version, true);
    g_setenv("SUPERMIN_MODULES", kernel->modules, true);
    g_setenv("TMPDIR", directory, true);
    g_setenv("XDG_RUNTIME_DIR", directory, true);
    g_autoptr(guestfs_h) guestfs = guestfs_create();
    if (!guestfs)
        return fail_errno(error, "cannot start libguestfs");
    g_autofree char *disk = g_build_filename(directory, "disk", NULL);
    task_report(task, "Starting libguestfs", 0, 0);
    return launch(guestfs, plan, directory, disk, error) && format(guestfs, error) &&
           fill(guestfs, plan->rootfs_fd, task, error) && finish(guestfs, error) &&
           copy_sparse(disk, plan, error);
}
