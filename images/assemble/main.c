/* tine-assemble: see contract.h. It opens its four files and then gives up root, so the user that
 * QEMU runs as needs no way into the build's folder, and root touches none of that user's files. */
#include <fcntl.h>
#include <grp.h>
#include <inttypes.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "images/assemble/contract.h"
#include "images/assemble/disk.h"
#include "images/assemble/modules.h"
#include "images/assemble/workspace.h"

typedef struct {
    DiskPlan disk;
    int kernel_fd;
    int modules_fd;
    uid_t uid;
    gid_t gid;
} Job;

static bool parse_arguments(Job *job, int argc, char **argv, GError **error)
{
    gint64 size = 0, uid = 0, gid = 0;
    gboolean kvm = false;
    const GOptionEntry entries[] = {
        {"size", 0, 0, G_OPTION_ARG_INT64, &size, "The size of the disk", "BYTES"},
        {"uid", 0, 0, G_OPTION_ARG_INT64, &uid, "The user that root becomes", "N"},
        {"gid", 0, 0, G_OPTION_ARG_INT64, &gid, "That user's group", "N"},
        {"kvm", 0, 0, G_OPTION_ARG_NONE, &kvm, "Use KVM, which is known to work", NULL},
        G_OPTION_ENTRY_NULL,
    };
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_option_context_add_main_entries(context, entries, NULL);
    if (!g_option_context_parse(context, &argc, &argv, error))
        return false;
    if (argc > 1 || size <= 0)
        return fail(error, TINE_ERROR_INVALID, "expected --size=BYTES, and only options");
    *job = (Job){
        .disk = {.size_bytes = (uint64_t)size, .kvm = kvm},
        .uid = (uid_t)uid,
        .gid = (gid_t)gid,
    };
    if (geteuid() == 0 && (job->uid == 0 || job->gid == 0))
        return fail(error, TINE_ERROR_INVALID, "QEMU must not run as root; give --uid and --gid");
    return true;
}

static bool open_file(int *fd, const char *name, int flags, GError **error)
{
    *fd = open(name, flags | O_CLOEXEC, 0600);
    return *fd >= 0 || fail_errno(error, "cannot open %s", name);
}

static bool open_files(Job *job, GError **error)
{
    int create = O_WRONLY | O_CREAT | O_EXCL;
    return open_file(&job->disk.rootfs_fd, ASSEMBLE_ROOTFS, O_RDONLY, error) &&
           open_file(&job->disk.output_fd, ASSEMBLE_DISK, create, error) &&
           open_file(&job->kernel_fd, ASSEMBLE_KERNEL, create, error) &&
           open_file(&job->modules_fd, ASSEMBLE_MODULES, create, error);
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
    /* Root's may name folders that the user cannot search. */
    g_setenv("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", true);
    return true;
}

static void print_progress(const char *step, uint64_t done, uint64_t total, void *data)
{
    dprintf(STDOUT_FILENO, ASSEMBLE_PROGRESS "%" PRIu64 " %" PRIu64 " %s\n", done, total, step);
}

static int print_error(const GError *error)
{
    fprintf(stderr, "%s\n", error->message);
    return EXIT_FAILURE;
}

static bool write_boot_files(const Job *job, const Kernel *kernel, GError **error)
{
    size_t size;
    g_autofree char *image = file_load(kernel->path, &size, error);
    g_autoptr(GBytes) modules = image ? modules_pack(kernel->modules, error) : NULL;
    if (!modules)
        return false;
    if (!file_write(job->kernel_fd, image, size) ||
        !file_write(job->modules_fd, g_bytes_get_data(modules, NULL), g_bytes_get_size(modules)))
        return fail_errno(error, "cannot write the kernel and its modules");
    return true;
}

static bool assemble(const Job *job, const char *directory, GError **error)
{
    if (chdir(directory) < 0)
        return fail_errno(error, "cannot enter %s", directory);
    g_autoptr(Task) task = task_new(print_progress, NULL);
    g_autoptr(Kernel) kernel = kernel_extract(job->disk.rootfs_fd, directory, error);
    return kernel && write_boot_files(job, kernel, error) &&
           disk_make(&job->disk, kernel, directory, task, error);
}

static int work(const char *directory, void *job)
{
    g_autoptr(GError) error = NULL;
    return assemble(job, directory, &error) ? EXIT_SUCCESS : print_error(error);
}

int main(int argc, char **argv)
{
    signal(SIGPIPE, SIG_IGN);
    g_autoptr(GError) error = NULL;
    Job job = {0};
    int status = -1;
    if (parse_arguments(&job, argc, argv, &error) && open_files(&job, &error) &&
        give_up_root(&job, &error))
        status = workspace_run(work, &job, &error);
    return status < 0 ? print_error(error) : status;
}
