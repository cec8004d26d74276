/* tine-assemble: see images/programs/assembler.h. It opens its files and then gives up root, so the
 * user that QEMU runs as needs no way into the caller's folder, and root touches none of that
 * user's files. */
#include <fcntl.h>
#include <grp.h>
#include <inttypes.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "images/assemble/disk.h"
#include "images/assemble/ignored.h"
#include "images/assemble/scan.h"
#include "images/assemble/workspace.h"
#include "images/formats/initramfs.h"
#include "images/formats/sparse.h"
#include "images/import/source.h"
#include "images/programs/assembler.h"
#include "images/rootfs/ext4.h"
#include "images/rootfs/unpack.h"

typedef struct {
    bool importing;
    bool identifying;
    bool partial;
    bool finds_ignored;
    bool direct;
    Source source; /* of a build, only `fd`, `disk_bytes` and `kvm` */
    ScanPlan scan; /* if it has a count */
    int disk_fd;
    int kernel_fd;
    int modules_fd;
    int boot_fd;
    uid_t uid;
    gid_t gid;
} Job;

static bool parse_arguments(Job *job, int argc, char **argv, GError **error)
{
    gint64 scanned = 0, size = 0, uid = 0, gid = 0;
    gboolean kvm = false, importing = false, direct = false, insecure = false;
    gboolean identifying = false, partial = false, ignored = false;
    char *tag = NULL, *pull = NULL;
    const GOptionEntry entries[] = {
        {"size", 0, 0, G_OPTION_ARG_INT64, &size, "The size of the disk", "BYTES"},
        {"uid", 0, 0, G_OPTION_ARG_INT64, &uid, "The user that root becomes", "N"},
        {"gid", 0, 0, G_OPTION_ARG_INT64, &gid, "That user's group", "N"},
        {"kvm", 0, 0, G_OPTION_ARG_NONE, &kvm, "Use KVM, which is known to work", NULL},
        {"direct", 0, 0, G_OPTION_ARG_NONE, &direct, "Build without libguestfs", NULL},
        {"import", 0, 0, G_OPTION_ARG_NONE, &importing, "Import a source", NULL},
        {"identify", 0, 0, G_OPTION_ARG_NONE, &identifying, "Check how a source begins", NULL},
        {"partial", 0, 0, G_OPTION_ARG_NONE, &partial, "More of it is to come", NULL},
        {"ignored", 0, 0, G_OPTION_ARG_NONE, &ignored, "Tell which files git ignores", NULL},
        {"scan", 0, 0, G_OPTION_ARG_INT64, &scanned, "List the files of disks", "COUNT"},
        /* As file names, these two are not converted from the locale. */
        {"tag", 0, 0, G_OPTION_ARG_FILENAME, &tag, "Which of its images", "TAG"},
        {"pull", 0, 0, G_OPTION_ARG_FILENAME, &pull, "Take it from a registry", "REFERENCE"},
        {"insecure", 0, 0, G_OPTION_ARG_NONE, &insecure, "Even without TLS", NULL},
        G_OPTION_ENTRY_NULL,
    };
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_option_context_add_main_entries(context, entries, NULL);
    if (!g_option_context_parse(context, &argc, &argv, error))
        return false;
    *job = (Job){
        .importing = importing,
        .identifying = identifying,
        .partial = partial,
        .finds_ignored = ignored,
        .direct = direct,
        .source = {.fd = STDIN_FILENO, .tag = tag ?: "", .disk_bytes = (uint64_t)size, .kvm = kvm},
        .scan = {.count = (size_t)scanned, .arguments = argv + 1, .kvm = kvm},
        .uid = (uid_t)uid,
        .gid = (gid_t)gid,
    };
    if (pull && *pull)
        job->source.pull = (Pull){pull, insecure, pull_load_logins()};
    else
        g_free(pull);
    if (scanned < 0 || scanned > SCAN_MAX_DISKS)
        return fail(error, TINE_ERROR_INVALID, "--scan takes up to %d disks", SCAN_MAX_DISKS);
    if ((argc > 1 && !scanned) || size < 0)
        return fail(error, TINE_ERROR_INVALID,
                    "expected only options, and a size that is positive");
    if (geteuid() == 0 && (job->uid == 0 || job->gid == 0))
        return fail(error, TINE_ERROR_INVALID, "this must not run as root; give --uid and --gid");
    return true;
}

static bool open_file(int *fd, const char *name, int flags, GError **error)
{
    *fd = open(name, flags | O_CLOEXEC, 0600);
    return *fd >= 0 || fail_errno(error, "cannot open %s", name);
}

static bool open_scan_files(ScanPlan *plan, GError **error)
{
    plan->program_fd = STDIN_FILENO;
    for (size_t i = 0; i < plan->count; i++) {
        g_autofree char *disk = g_strdup_printf(ASSEMBLE_SCANNED_DISK, i);
        g_autofree char *findings = g_strdup_printf(ASSEMBLE_FINDINGS, i);
        if (!open_file(&plan->disk_fds[i], disk, O_RDWR, error) ||
            !open_file(&plan->findings_fds[i], findings, O_WRONLY | O_CREAT | O_EXCL, error))
            return false;
    }
    return open_file(&plan->base_disk_fd, ASSEMBLE_BASE_DISK, O_RDONLY, error) &&
           open_file(&plan->kernel_fd, ASSEMBLE_KERNEL, O_RDONLY, error);
}

static bool open_files(Job *job, GError **error)
{
    if (job->identifying || job->finds_ignored)
        return true;
    if (job->scan.count > 0)
        return open_scan_files(&job->scan, error);
    int create = O_WRONLY | O_CREAT | O_EXCL;
    if (!open_file(&job->disk_fd, ASSEMBLE_DISK, create, error))
        return false;
    if (!job->importing)
        return open_file(&job->source.fd, ASSEMBLE_ROOTFS, O_RDONLY, error) &&
               open_file(&job->kernel_fd, ASSEMBLE_KERNEL, create, error) &&
               open_file(&job->modules_fd, ASSEMBLE_MODULES, create, error);
    return open_file(&job->source.base_disk_fd, ASSEMBLE_BASE_DISK, O_RDONLY, error) &&
           open_file(&job->source.base_kernel_fd, ASSEMBLE_KERNEL, O_RDONLY, error) &&
           open_file(&job->boot_fd, ASSEMBLE_BOOT, create, error);
}

/* The user's other groups may be its way to /dev/kvm. */
static bool give_up_root(const Job *job, GError **error)
{
    if (geteuid() != 0)
        return true;
    const struct passwd *user = getpwuid(job->uid);
    if ((user ? initgroups(user->pw_name, job->gid) : setgroups(0, NULL)) < 0 ||
        setgid(job->gid) < 0 || setuid(job->uid) < 0)
        return fail_errno(error, "cannot become the user %u", job->uid);
    return true;
}

static void print_progress(const char *step, uint64_t done, uint64_t total, void *data)
{
    dprintf(STDOUT_FILENO, ASSEMBLE_PROGRESS "%" PRIu64 " %" PRIu64 " %s\n", done, total, step);
}

static int print_error(GError *error)
{
    fprintf(stderr, ASSEMBLE_FAILURE "%d %s\n", error->domain == TINE_ERROR ? error->code : 0,
            g_strdelimit(error->message, "\r\n", ' '));
    return EXIT_FAILURE;
}

static bool write_boot_files(const Job *job, const Kernel *kernel, GError **error)
{
    size_t size;
    g_autofree char *image = file_load(kernel->path, &size, error);
    g_autoptr(GBytes) modules = image ? initramfs_wrap_modules(kernel->modules, error) : NULL;
    if (!modules)
        return false;
    if (!file_write(job->kernel_fd, image, size) ||
        !file_write(job->modules_fd, g_bytes_get_data(modules, NULL), g_bytes_get_size(modules)))
        return fail_errno(error, "cannot write the kernel and its modules");
    return true;
}

static bool make_disk_directly(const Job *job, const char *directory, Task *task, GError **error)
{
    g_autoptr(Rootfs) rootfs = rootfs_new(directory, error);
    g_autoptr(Decoder) decoder =
        decoder_new(slice_of_file(job->source.fd), NULL, task, "Reading the system");
    return rootfs && rootfs_unpack(rootfs, decoder, ARCHIVE_OF_ROOT, error) &&
           ext4_make(rootfs, ASSEMBLE_DISK, job->source.disk_bytes, task, error);
}

static bool build(const Job *job, const char *directory, Task *task, GError **error)
{
    g_autoptr(Kernel) kernel = kernel_extract(job->source.fd, directory, error);
    DiskPlan plan = {job->source.fd, ASSEMBLE_DISK, job->source.disk_bytes, job->source.kvm};
    if (!kernel || !write_boot_files(job, kernel, error))
        return false;
    return job->direct ? make_disk_directly(job, directory, task, error)
                       : disk_make(&plan, kernel, task, error);
}

static bool read_import(const Job *job, Rootfs *rootfs, Task *task, GError **error)
{
    Record__Boot *boot = source_read(&job->source, rootfs, task, error);
    if (!boot)
        return false;
    g_autofree uint8_t *bytes = g_malloc(record__boot__get_packed_size(boot));
    size_t size = record__boot__pack(boot, bytes);
    record__boot__free_unpacked(boot, NULL);
    return file_write(job->boot_fd, bytes, size) || fail_errno(error, "cannot write the config");
}

static bool import(const Job *job, const char *directory, Task *task, GError **error)
{
    g_autoptr(Rootfs) rootfs = rootfs_new(directory, error);
    return rootfs && read_import(job, rootfs, task, error) &&
           ext4_make(rootfs, ASSEMBLE_DISK, job->source.disk_bytes, task, error);
}

static bool deliver_disk(const Job *job, GError **error)
{
    auto_fd int fd = open(ASSEMBLE_DISK, O_RDONLY | O_CLOEXEC);
    return (fd >= 0 && sparse_copy(fd, job->disk_fd)) || fail_errno(error, "cannot copy the disk");
}

static bool do_job(const Job *job, const char *directory, Task *task, GError **error)
{
    if (job->finds_ignored)
        return ignored_answer(STDIN_FILENO, directory, error);
    if (job->identifying)
        return source_identify(&job->source, !job->partial, error);
    if (job->scan.count > 0)
        return scan_disks(&job->scan, task, error);
    return (job->importing ? import : build)(job, directory, task, error) &&
           deliver_disk(job, error);
}

static int work(const char *directory, void *data)
{
    const Job *job = data;
    g_autoptr(GError) error = NULL;
    g_autoptr(Task) task = task_new(print_progress, NULL);
    return workspace_enter(directory, job->source.pull.reference != NULL, &error) &&
                   do_job(job, directory, task, &error)
               ? EXIT_SUCCESS
               : print_error(error);
}

int main(int argc, char **argv)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    g_autoptr(GError) error = NULL;
    static Job job;
    int status = -1;
    if (parse_arguments(&job, argc, argv, &error) && open_files(&job, &error) &&
        give_up_root(&job, &error))
        status = workspace_run(work, &job, &error);
    return status < 0 ? print_error(error) : status;
}
