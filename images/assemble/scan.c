#include "images/assemble/scan.h"

#include <fcntl.h>
#include <sys/resource.h>

#include "cow-store/base/scope.h"
#include "guest-agent/scan/contract.h"
#include "images/appliance/appliance.h"
#include "images/formats/sparse.h"
#include "images/import/base-modules.h"

#define KERNEL "kernel"
#define MODULES "modules"
#define FINDINGS "findings"
#define PROGRAM_IN_APPLIANCE "/" SCAN_PROGRAM

static const struct {
    const char *file, *device, *folder;
} slots[SCAN_MAX_DISKS] = {{"a.raw", "/dev/sda", "/a"}, {"b.raw", "/dev/sdb", "/b"}};

static bool move_out(const char *name, int fd, GError **error)
{
    auto_fd int copy = open(name, O_RDONLY | O_CLOEXEC);
    return (copy >= 0 && unlink(name) == 0 && ftruncate(fd, 0) == 0 && sparse_copy(copy, fd)) ||
           fail_errno(error, "cannot hand over %s", name);
}

static guestfs_h *start(const ScanPlan *plan, Task *task, GError **error)
{
    g_autoptr(Kernel) kernel = g_new0(Kernel, 1);
    kernel->path = g_canonicalize_filename(KERNEL, NULL);
    g_autofree char *modules = g_canonicalize_filename(MODULES, NULL);
    if (!sparse_copy_to_name(plan->kernel_fd, KERNEL, error) ||
        !sparse_copy_to_name(plan->program_fd, SCAN_PROGRAM, error) ||
        !base_modules_extract(plan->base_disk_fd, modules, kernel, error))
        return NULL;
    const char *disks[SCAN_MAX_DISKS + 1] = {NULL};
    for (size_t i = 0; i < plan->count; i++) {
        disks[i] = slots[i].file;
        if (!sparse_copy_to_name(plan->disk_fds[i], disks[i], error))
            return NULL;
    }
    return appliance_start(kernel, disks, "raw", plan->kvm, task, error);
}

/* The disks lie beside the program, so that no path to it leads through one of them. */
static bool mount_disks_and_upload(guestfs_h *guestfs, size_t count, GError **error)
{
    for (size_t i = 0; i < count; i++)
        if (guestfs_mkmountpoint(guestfs, slots[i].folder) < 0 ||
            guestfs_mount_vfs(guestfs, "ro,noexec,nodev,nosuid", "ext4", slots[i].device,
                              slots[i].folder) < 0)
            return fail_guestfs(guestfs, "mount the disk", error);
    if (guestfs_upload(guestfs, SCAN_PROGRAM, PROGRAM_IN_APPLIANCE) < 0 ||
        guestfs_chmod(guestfs, 0700, PROGRAM_IN_APPLIANCE) < 0)
        return fail_guestfs(guestfs, "upload " SCAN_PROGRAM, error);
    return true;
}

static bool fetch_findings(guestfs_h *guestfs)
{
    struct rlimit own;
    getrlimit(RLIMIT_FSIZE, &own);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIN(SCAN_MAX_BYTES, own.rlim_cur), own.rlim_max});
    int status = guestfs_download(guestfs, SCAN_OUTPUT, FINDINGS);
    setrlimit(RLIMIT_FSIZE, &own);
    return status == 0;
}

static bool scan_disk(guestfs_h *guestfs, const ScanPlan *plan, size_t index, GError **error)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, PROGRAM_IN_APPLIANCE, slots[index].folder, NULL);
    g_strv_builder_addv(builder, (const char **)plan->arguments);
    g_auto(GStrv) command = g_strv_builder_end(builder);
    g_autofree char *printed = guestfs_command(guestfs, command);
    if (!printed || !fetch_findings(guestfs))
        return fail_guestfs(guestfs, "list the disk's files", error);
    return move_out(FINDINGS, plan->findings_fds[index], error);
}

bool scan_disks(const ScanPlan *plan, Task *task, GError **error)
{
    g_autoptr(guestfs_h) guestfs = start(plan, task, error);
    if (!guestfs || !mount_disks_and_upload(guestfs, plan->count, error))
        return false;
    for (size_t i = 0; i < plan->count; i++)
        if (!scan_disk(guestfs, plan, i, error))
            return false;
    if (guestfs_shutdown(guestfs) < 0)
        return fail_guestfs(guestfs, "close the disk", error);
    for (size_t i = 0; i < plan->count; i++)
        if (!move_out(slots[i].file, plan->disk_fds[i], error))
            return false;
    return true;
}
