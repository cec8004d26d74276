#include "images/assemble/disk.h"

#include <fcntl.h>
#include <sys/sendfile.h>

#include "cow-store/base/scope.h"
#include "images/assemble/appliance.h"

#define DEVICE "/dev/sda"

enum {
    BLOCK_BYTES = 4096,
    CHUNK_BYTES = 4 << 20,
};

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

bool disk_make(const DiskPlan *plan, const Kernel *kernel, Task *task, GError **error)
{
    auto_fd int fd = open(plan->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || ftruncate(fd, (off_t)plan->size_bytes) < 0)
        return fail_errno(error, "cannot make %s", plan->path);
    g_autoptr(guestfs_h) guestfs =
        appliance_start(kernel, (const char *[]){plan->path, NULL}, "raw", plan->kvm, task, error);
    return guestfs && format(guestfs, error) && fill(guestfs, plan->rootfs_fd, task, error) &&
           finish(guestfs, error);
}
