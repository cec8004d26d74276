#include "images/appliance/appliance.h"

/* Told that string instructions are fast, the kernel copies memory with ones that an emulator runs
 * a byte at a time. */
#define KERNEL_OPTIONS "cryptomgr.notests mitigations=off clearcpuid=erms,fsrm init_on_alloc=0"

/* What follows the first line of a message is advice on debugging libguestfs. */
bool fail_guestfs(guestfs_h *guestfs, const char *action, GError **error)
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

static bool configure(guestfs_h *guestfs, const char *const *disks, const char *format, bool kvm,
                      GError **error)
{
    g_autofree char *directory = g_get_current_dir();
    guestfs_set_error_handler(guestfs, NULL, NULL);
    if (guestfs_set_backend(guestfs, "direct") < 0 ||
        (!kvm && guestfs_set_backend_setting(guestfs, "force_tcg", "1") < 0) ||
        guestfs_set_tmpdir(guestfs, directory) < 0 ||
        guestfs_set_cachedir(guestfs, directory) < 0 ||
        guestfs_set_recovery_proc(guestfs, false) < 0 ||
        guestfs_set_append(guestfs, KERNEL_OPTIONS) < 0)
        return fail_guestfs(guestfs, "set up its appliance", error);
    for (; *disks; disks++)
        if (guestfs_add_drive_opts(guestfs, *disks, GUESTFS_ADD_DRIVE_OPTS_FORMAT, format,
                                   GUESTFS_ADD_DRIVE_OPTS_CACHEMODE, "unsafe",
                                   GUESTFS_ADD_DRIVE_OPTS_DISCARD, "besteffort", -1) < 0)
            return fail_guestfs(guestfs, "open the disk", error);
    return true;
}

guestfs_h *appliance_start(const Kernel *kernel, const char *const *disks, const char *format,
                           bool kvm, Task *task, GError **error)
{
    g_setenv("SUPERMIN_KERNEL", kernel->path, true);
    g_setenv("SUPERMIN_KERNEL_VERSION", kernel->version, true);
    g_setenv("SUPERMIN_MODULES", kernel->modules, true);
    g_autoptr(guestfs_h) guestfs = guestfs_create();
    if (!guestfs) {
        fail_errno(error, "cannot start libguestfs");
        return NULL;
    }
    task_report(task, "Starting libguestfs", 0, 0);
    return configure(guestfs, disks, format, kvm, error) && boot_appliance(guestfs, error)
               ? g_steal_pointer(&guestfs)
               : NULL;
}
