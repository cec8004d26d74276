#include "images/assemble/disk.h"

#include <fcntl.h>

#include "cow-store/base/scope.h"
#include "images/appliance/appliance.h"
#include "images/formats/sparse.h"

#define DEVICE "/dev/sda"
#define ARCHIVE "archive.raw"
/* By its SCSI address, since the appliance gives drive letters in the order in which the drives
 * answer. */
#define ARCHIVE_DEVICE "/dev/disk/by-path/*-scsi-0:0:1:0"

enum {
    BLOCK_BYTES = 4096,
    RECORD_BYTES = 1 << 20,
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

typedef struct {
    Task *task;
    uint64_t done_bytes;
    uint64_t total_bytes;
} Progress;

static void count_dots(guestfs_h *guestfs, void *data, uint64_t event, int handle, int flags,
                       const char *text, size_t size, const uint64_t *array, size_t array_size)
{
    Progress *progress = data;
    for (size_t i = 0; i < size; i++)
        progress->done_bytes += text[i] == '.' ? RECORD_BYTES : 0;
    task_report(progress->task, "Writing the disk",
                MIN(progress->done_bytes, progress->total_bytes), progress->total_bytes);
}

/* guestfs_tar_in() would pass the archive to the same tar through a serial port, 8 KiB at a time,
 * which under emulation is most of the work. So the archive is the appliance's second drive, and
 * tar puts a dot on the console for each record that it has read. ACLs come as attributes, which
 * --acls would remove again. */
static bool fill(guestfs_h *guestfs, uint64_t archive_bytes, Task *task, GError **error)
{
    g_autofree char *command = g_strdup_printf(
        "tar --extract --file " ARCHIVE_DEVICE " --directory=/sysroot --numeric-owner "
        "--xattrs --xattrs-include='*' --record-size=%d --read-full-records --checkpoint=.1 "
        ">/dev/console",
        RECORD_BYTES);
    Progress progress = {.task = task, .total_bytes = archive_bytes};
    int handle =
        guestfs_set_event_callback(guestfs, count_dots, GUESTFS_EVENT_APPLIANCE, 0, &progress);
    g_autofree char *output = guestfs_debug(guestfs, "sh", (char *[]){command, NULL});
    guestfs_delete_event_callback(guestfs, handle);
    return output || fail_guestfs(guestfs, "fill the file system", error);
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
    if (!sparse_copy_to_name(plan->rootfs_fd, ARCHIVE, error))
        return false;
    const char *drives[] = {plan->path, ARCHIVE, NULL};
    g_autoptr(guestfs_h) guestfs = appliance_start(kernel, drives, "raw", plan->kvm, task, error);
    unlink(ARCHIVE);
    uint64_t archive_bytes = (uint64_t)lseek(plan->rootfs_fd, 0, SEEK_END);
    return guestfs && format(guestfs, error) && fill(guestfs, archive_bytes, task, error) &&
           finish(guestfs, error);
}
