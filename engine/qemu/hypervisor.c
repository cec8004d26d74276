/* Opening the hypervisor prepares the runtime folder and then connects to libvirt:
 *
 * 1. libvirt learns what QEMU can do by starting one, a probe. It keeps no record of probes, so any
 *    that a killed engine left running are ended here.
 * 2. The launcher, the mapper and a link to QEMU are put in the runtime folder, because QEMU's user
 *    may be unable to reach Tine's installation. libvirt probes again whenever the launcher's file
 *    changes, so it is copied only if Tine or QEMU has changed.
 * 3. The space that was reserved for libvirt's status files is released.
 * 4. The embedded driver starts, and reconnects to the domains that are still running. */
#include "engine/qemu/hypervisor.h"

#include <fcntl.h>
#include <libvirt/virterror.h>
#include <stdio.h>
#include <sys/stat.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"
#include "engine/host/home-process.h"
#include "engine/host/process.h"
#include "engine/qemu/launcher.h"
#include "images/programs/program.h"
#include "snapshot/memory/mapper/protocol.h"

#define QEMU_FOLDER "libvirt/lib/qemu"
/* Each probe has a folder, in which it locks a file and then makes its socket. */
#define PROBE_PREFIX "qmp-"
#define PROBE_LOCK "qmp.pid"

/* Identifies the files that the launcher and the mapper were copied from. It is written last. */
#define STAMP_FILE "launcher.stamp"

/* In a machine's folder. */
#define RESERVED_FILE "spare"

enum {
    MAX_CLEANUP_MS = 5000,
    POLL_MS = 5,
    /* Several times the size of a status file. */
    RESERVED_BYTES = 64 << 10,
    /* With less free space than this, the runtime folder counts as full. */
    MIN_FREE_BYTES = 1 << 20,
};

struct Hypervisor {
    const Runtime *runtime;
    virConnectPtr connection;
    char *emulator;
    int permanent_callback; /* -1 if there is none */
};

bool fail_libvirt(GError **error, const char *context)
{
    g_autofree char *message = g_strdelimit(g_strdup(virGetLastErrorMessage()), "\n", ' ');
    return fail(error, TINE_ERROR_FAILED, "%s: %s", context, g_strchomp(message));
}

char *hypervisor_find_qemu(GError **error)
{
    return program_find("qemu-system-x86_64", "qemu-system-x86", error);
}

/* Probes and the launcher */

static pid_t lock_holder(int fd)
{
    struct flock lock = {.l_type = F_WRLCK};
    return fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_pid : 0;
}

/* Once the folder has another name, a probe that has yet to take its lock fails by itself. */
static void end_probe(const char *directory)
{
    g_autofree char *moved = g_strconcat(directory, "~", NULL);
    g_autofree char *lock = g_build_filename(moved, PROBE_LOCK, NULL);
    if (rename(directory, moved) < 0)
        return;
    auto_fd int fd = open(lock, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    pid_t pid = fd >= 0 ? lock_holder(fd) : 0;
    auto_fd int pidfd = pid > 0 ? process_open(pid) : -1;
    if (pidfd >= 0 && lock_holder(fd) == pid)
        process_kill(pidfd);
    path_remove(moved, NULL);
}

static void end_probes(const Runtime *runtime)
{
    g_autofree char *parent = runtime_path(runtime, QEMU_FOLDER);
    g_auto(GStrv) names = directory_list(parent);
    for (char **name = names; *name; name++) {
        g_autofree char *directory = g_build_filename(parent, *name, NULL);
        if (g_str_has_prefix(*name, PROBE_PREFIX))
            end_probe(directory);
    }
}

static bool stamp_add(GString *stamp, const char *path, GError **error)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return fail_errno(error, "cannot read %s", path);
    g_string_append_printf(stamp, "%s %ju %jd.%ld\n", path, (uintmax_t)status.st_ino,
                           (intmax_t)status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    return true;
}

static bool install_copy(const Runtime *runtime, const char *original, const char *name,
                         GError **error)
{
    g_autofree char *copy = runtime_path(runtime, name);
    size_t size;
    g_autofree char *content = file_load(original, &size, error);
    return content && path_remove(copy, error) && file_save(copy, content, size, error) &&
           runtime_share(runtime, copy, 0750, error);
}

static bool install_link(const Runtime *runtime, const char *qemu, GError **error)
{
    g_autofree char *link = runtime_path(runtime, LAUNCHER_QEMU_NAME);
    unlink(link);
    return symlink(qemu, link) == 0 || fail_errno(error, "cannot make the link %s", link);
}

static bool has_launcher(const Runtime *runtime)
{
    g_autofree char *link = runtime_path(runtime, LAUNCHER_QEMU_NAME);
    return g_file_test(link, G_FILE_TEST_IS_SYMLINK) &&
           runtime_has(runtime, (const char *[]){LAUNCHER_NAME, MAPPER_LIBRARY, NULL});
}

static bool install_launcher(const Runtime *runtime, const char *qemu, GError **error)
{
    g_autofree char *launcher = program_find_own(LAUNCHER_NAME, error);
    g_autofree char *mapper = launcher ? program_find_own(MAPPER_LIBRARY, error) : NULL;
    g_autoptr(GString) stamp = g_string_new(NULL);
    if (!mapper || !stamp_add(stamp, launcher, error) || !stamp_add(stamp, mapper, error) ||
        !stamp_add(stamp, qemu, error))
        return false;

    g_autofree char *path = runtime_path(runtime, STAMP_FILE);
    g_autofree char *installed = file_load(path, NULL, NULL);
    if (g_strcmp0(installed, stamp->str) == 0 && has_launcher(runtime))
        return true;
    return path_remove(path, error) && install_copy(runtime, launcher, LAUNCHER_NAME, error) &&
           fault_check("launcher.install", error) &&
           install_copy(runtime, mapper, MAPPER_LIBRARY, error) &&
           install_link(runtime, qemu, error) && file_save(path, stamp->str, stamp->len, error);
}

/* Space for status files */

static bool is_out_of_space(int number)
{
    return number == ENOSPC || number == EDQUOT;
}

/* Replaces any existing file, which QEMU's user could have put there. Sets errno. */
static bool reserve_space(const char *path)
{
    unlink(path);
    auto_fd int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0)
        errno = posix_fallocate(fd, 0, RESERVED_BYTES);
    return errno == 0;
}

void hypervisor_reserve_status_space(const char *machine_directory)
{
    g_autofree char *path = g_build_filename(machine_directory, RESERVED_FILE, NULL);
    reserve_space(path);
}

void hypervisor_explain_no_space(const Hypervisor *hypervisor, GError **error)
{
    const Runtime *runtime = hypervisor->runtime;
    auto_fd int fd = open(runtime->directory, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    int cause = fd < 0 ? errno : posix_fallocate(fd, 0, MIN_FREE_BYTES);
    if (!is_out_of_space(cause))
        return;
    g_clear_error(error);
    errno = cause;
    fail_errno(error, "QEMU needs room in %s", runtime->directory);
}

/* Fails unless there is then space for the status file of every machine. */
static bool release_status_space(const Runtime *runtime, GError **error)
{
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    g_auto(GStrv) names = directory_list(runtime->directory);
    for (char **name = names; *name; name++) {
        const char *id =
            g_str_has_prefix(*name, MACHINE_PREFIX) ? *name + strlen(MACHINE_PREFIX) : "";
        if (id_is_valid(id))
            g_ptr_array_add(paths,
                            g_build_filename(runtime->directory, *name, RESERVED_FILE, NULL));
    }

    /* Allocating all of them at once proves that the space is there. */
    for (size_t i = 0; i < paths->len; i++)
        if (!reserve_space(paths->pdata[i]) && is_out_of_space(errno))
            return fail_errno(error, "libvirt needs room in %s", runtime->directory);
    for (size_t i = 0; i < paths->len; i++)
        unlink(paths->pdata[i]);
    return true;
}

/* The connection */

static void *run_events(void *data)
{
    for (;;)
        virEventRunDefaultImpl();
    return NULL;
}

static void ignore_error(void *data, virErrorPtr error)
{
}

/* The embedded driver cannot be unloaded, so its event loop lasts as long as the process. */
static void start_libvirt(void)
{
    virInitialize();
    virSetErrorFunc(NULL, ignore_error);
    virEventRegisterDefaultImpl();
    g_thread_unref(g_thread_new("libvirt-events", run_events, NULL));
}

static bool is_embedded(void)
{
    return g_getenv("TINE_LIBVIRT_URI") == NULL;
}

/* libvirt would make these under the engine's umask, which may deny QEMU's user access. */
static bool make_libvirt_folders(const Runtime *runtime, GError **error)
{
    const char *names[] = {"libvirt", "libvirt/lib", "libvirt/run"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autofree char *path = runtime_path(runtime, names[i]);
        if (!directory_make(path, 0700, error) || !runtime_share(runtime, path, 0710, error))
            return false;
    }
    return true;
}

/* Returns the URI of a driver that keeps its state in the runtime folder. */
static char *configure_embedded_driver(const Runtime *runtime, GError **error)
{
    g_autoptr(GString) settings = g_string_new("stdio_handler = \"file\"\n"
                                               "seccomp_sandbox = 1\n"
                                               "security_driver = \"none\"\n"
                                               "remember_owner = 0\n"
                                               "namespaces = []\n"
                                               "cgroup_controllers = []\n"
                                               "max_core = 0\n");
    if (runtime->user.name)
        g_string_append_printf(settings, "user = \"+%u\"\ngroup = \"+%u\"\n", runtime->user.uid,
                               runtime->user.gid);

    g_autofree char *root = runtime_path(runtime, "libvirt");
    g_autofree char *directory = g_build_filename(root, "etc", NULL);
    g_autofree char *path = g_build_filename(directory, "qemu.conf", NULL);
    if (!make_libvirt_folders(runtime, error) || !directory_make(directory, 0700, error) ||
        !g_file_set_contents_full(path, settings->str, -1, G_FILE_SET_CONTENTS_NONE, 0600, error))
        return NULL;
    return g_strdup_printf("qemu:///embed?root=%s", root);
}

static int ignore_event(virConnectPtr connection, virDomainPtr domain, int event, int detail,
                        void *data)
{
    return 0;
}

/* libvirt 9.0 removes the timer that delivers events along with the last callback. It checks for
 * that timer before it locks its event queue, so an event can be queued just after the removal.
 * Only the first event in the queue starts the timer, so no later one would ever be delivered.
 * A callback that is never removed prevents that. */
static void register_permanent_callback(Hypervisor *hypervisor)
{
    hypervisor->permanent_callback = virConnectDomainEventRegisterAny(
        hypervisor->connection, NULL, VIR_DOMAIN_EVENT_ID_LIFECYCLE,
        VIR_DOMAIN_EVENT_CALLBACK(ignore_event), NULL, NULL);
}

Hypervisor *hypervisor_new(const Runtime *runtime)
{
    Hypervisor *hypervisor = g_new(Hypervisor, 1);
    *hypervisor = (Hypervisor){runtime, NULL, runtime_path(runtime, LAUNCHER_NAME), -1};
    return hypervisor;
}

bool hypervisor_connect(Hypervisor *hypervisor, const char *uri, GError **error)
{
    static pthread_once_t started = PTHREAD_ONCE_INIT;
    pthread_once(&started, start_libvirt);
    hypervisor->connection = virConnectOpen(uri);
    if (!hypervisor->connection) {
        /* The driver starts once in a process. Later attempts fail without the real cause. */
        static char *cause;
        if (g_once_init_enter(&cause))
            g_once_init_leave(&cause, g_strdup(virGetLastErrorMessage()));
        return fail(
            error, TINE_ERROR_WRONG_STATE,
            "cannot reach libvirt's QEMU driver, from the package libvirt-daemon-driver-qemu: %s;"
            " mend that, and run `tine engine stop`",
            cause);
    }
    register_permanent_callback(hypervisor);
    return true;
}

Hypervisor *hypervisor_open(const Runtime *runtime, GError **error)
{
    end_probes(runtime);
    g_autofree char *qemu = hypervisor_find_qemu(error);
    if (!qemu || !install_launcher(runtime, qemu, error) || !release_status_space(runtime, error))
        return NULL;

    const char *chosen = g_getenv("TINE_LIBVIRT_URI");
    g_autofree char *uri = chosen ? g_strdup(chosen) : configure_embedded_driver(runtime, error);
    g_autoptr(Hypervisor) hypervisor = hypervisor_new(runtime);
    return uri && hypervisor_connect(hypervisor, uri, error) ? g_steal_pointer(&hypervisor) : NULL;
}

const Runtime *hypervisor_runtime(const Hypervisor *hypervisor)
{
    return hypervisor->runtime;
}

virConnectPtr hypervisor_connection(const Hypervisor *hypervisor)
{
    return hypervisor->connection;
}

const char *hypervisor_emulator(const Hypervisor *hypervisor)
{
    return hypervisor->emulator;
}

bool hypervisor_has_all_files(const Hypervisor *hypervisor)
{
    const char *folders[] = {QEMU_FOLDER, STATUS_FOLDER, NULL};
    return has_launcher(hypervisor->runtime) &&
           (!is_embedded() || runtime_has(hypervisor->runtime, folders));
}

/* libvirt makes these two only as it starts, and its other folders whenever it needs them. */
static bool repair_embedded_driver(const Runtime *runtime, GError **error)
{
    g_autofree char *for_qemu = runtime_path(runtime, QEMU_FOLDER);
    g_autofree char *statuses = runtime_path(runtime, STATUS_FOLDER);
    return make_libvirt_folders(runtime, error) && directory_make(statuses, 0755, error) &&
           directory_make(for_qemu, 0755, error) &&
           (chown(for_qemu, runtime->user.uid, runtime->user.gid) == 0 ||
            fail_errno(error, "cannot give %s to QEMU's user", for_qemu));
}

bool hypervisor_repair(Hypervisor *hypervisor, GError **error)
{
    g_autofree char *qemu = hypervisor_find_qemu(error);
    return qemu && install_launcher(hypervisor->runtime, qemu, error) &&
           (!is_embedded() || repair_embedded_driver(hypervisor->runtime, error));
}

void hypervisor_await_idle(Hypervisor *hypervisor)
{
    for (int waited_ms = 0; waited_ms < MAX_CLEANUP_MS; waited_ms += POLL_MS) {
        if (virConnectListAllDomains(hypervisor->connection, NULL, 0) <= 0)
            return;
        g_usleep(POLL_MS * 1000);
    }
}

void hypervisor_free(Hypervisor *hypervisor)
{
    if (hypervisor->permanent_callback >= 0)
        virConnectDomainEventDeregisterAny(hypervisor->connection, hypervisor->permanent_callback);
    if (hypervisor->connection)
        virConnectClose(hypervisor->connection);
    g_free(hypervisor->emulator);
    g_free(hypervisor);
}
