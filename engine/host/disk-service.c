#include "engine/host/disk-service.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/pidfd.h>

#include "cow-store/base/fault.h"
#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "cow-store/disk/export.h"
#include "engine/host/process.h"
#include "images/programs/program.h"
#include "snapshot/memory/unix-socket.h"

#define PID_FILE "disks.pid"

enum {
    RESTART_DELAY_MS = 200,
    QUIT_TIMEOUT_MS = 10 * 1000,
    PID_DIGITS = 10,
};

struct DiskService {
    const Runtime *runtime;
    GStrv argv;
    char *pid_path;
    _Atomic pid_t pid;
    int pidfd; /* the supervisor's, while that runs */
    int closing_fd;
    pthread_t supervisor;
};

/* The child writes the pid file, so that the file is right even if the engine dies just after the
 * fork. It inherits this lock, and releases it after writing. */
static int lock_pid_file(DiskService *service, GError **error)
{
    auto_fd int fd = open(service->pid_path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0 && TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) == 0)
        return g_steal_fd(&fd);
    fail_errno(error, "cannot lock %s", service->pid_path);
    return -1;
}

bool disk_service_has_all_files(const DiskService *service)
{
    return runtime_has(service->runtime, (const char *[]){PID_FILE, DISK_SERVICE_SOCKET, NULL});
}

pid_t disk_service_pid(const DiskService *service)
{
    return service->pid;
}

/* Whether the server maps a store that has since been renamed or deleted. */
static bool maps_other_store(pid_t pid, const char *directory)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/maps", pid);
    g_autofree char *maps = file_load(path, &(size_t){0}, NULL);
    g_autofree char *resolved = realpath(directory, NULL);
    g_autofree char *ours = g_strconcat(resolved ?: "", "/data.mdb\n", NULL);
    return maps && strstr(maps, "/data.mdb") && !strstr(maps, ours);
}

static bool has_our_store(const DiskService *service, pid_t pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/cmdline", pid);
    size_t size = 0;
    g_autofree char *command = file_load(path, &size, NULL);
    return command && strlen(command) < size &&
           paths_are_same(command + strlen(command) + 1, service->argv[1]) &&
           !maps_other_store(pid, service->argv[1]);
}

/* The pid file may be stale. Only our server has the runtime folder as its working folder. */
static int adopt(DiskService *service)
{
    auto_fd int fd = lock_pid_file(service, NULL);
    char text[PID_DIGITS + 1] = "";
    if (fd < 0 || read(fd, text, PID_DIGITS) <= 0 || !disk_service_has_all_files(service))
        return -1;
    pid_t pid = (pid_t)g_ascii_strtoll(text, NULL, 10);
    auto_fd int pidfd = process_open(pid);
    g_autofree char *link = g_strdup_printf("/proc/%d/cwd", pid);
    if (!paths_are_same(link, service->runtime->directory) || !has_our_store(service, pid))
        return -1;
    service->pid = pid;
    return g_steal_fd(&pidfd);
}

/* In the child. */
static void prepare_server(void *pid_fd)
{
    setsid();
    sigset_t quit; /* blocked until the server reads it from a signalfd */
    sigemptyset(&quit);
    sigaddset(&quit, SIGQUIT);
    sigprocmask(SIG_BLOCK, &quit, NULL);

    char text[PID_DIGITS];
    memset(text, ' ', sizeof text);
    for (pid_t pid = getpid(), i = PID_DIGITS - 1; pid > 0; pid /= 10)
        text[i--] = (char)('0' + pid % 10);
    if (!file_write_at(*(int *)pid_fd, text, sizeof text, 0))
        _exit(EXIT_FAILURE);
    flock(*(int *)pid_fd, LOCK_UN);
}

/* The socket lies in a folder of its own, which is all that a QEMU need be allowed to reach. */
static int listen_for_qemu(const Runtime *runtime, GError **error)
{
    g_autofree char *folder = runtime_path(runtime, "disks");
    g_autofree char *path = g_build_filename(folder, DISK_SERVICE_SOCKET, NULL);
    g_autofree char *link = runtime_path(runtime, DISK_SERVICE_SOCKET);
    if (!directory_make(folder, 0700, error) || !runtime_share(runtime, folder, 0710, error))
        return -1;
    auto_fd int listener = unix_socket_listen(path, 0600, error);
    if (listener < 0 || !runtime_share(runtime, path, 0660, error))
        return -1;
    unlink(link);
    if (symlink(path, link) == 0)
        return g_steal_fd(&listener);
    fail_errno(error, "cannot make the link %s", link);
    return -1;
}

static int start(DiskService *service, GError **error)
{
    auto_fd int listener = listen_for_qemu(service->runtime, error);
    if (listener < 0)
        return -1;

    auto_fd int pid_fd = lock_pid_file(service, error);
    if (pid_fd < 0)
        return -1;
    /* Allocate the file's space now, since the child cannot report a full disk. */
    if (!fault_check("disk-server.start", NULL) ||
        !file_write_at(pid_fd, "         0", PID_DIGITS, 0)) {
        fail_errno(error, "cannot write %s", service->pid_path);
        return -1;
    }

    GPid pid;
    if (!g_spawn_async_with_pipes_and_fds(
            service->runtime->directory, (const char *const *)service->argv, NULL,
            G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_STDOUT_TO_DEV_NULL, prepare_server, &pid_fd, -1, -1,
            -1, &listener, (int[]){DISK_SERVER_SOCKET_FD}, 1, &pid, NULL, NULL, NULL, error))
        return -1;

    fault_point("disk-server.started");
    service->pid = pid;
    int pidfd = process_open(pid);
    if (pidfd < 0)
        fail_errno(error, "cannot watch process %d", pid);
    return pidfd;
}

static void *supervise(void *data)
{
    DiskService *service = data;
    for (;;) {
        struct pollfd watches[] = {{service->closing_fd, POLLIN, 0}, {service->pidfd, POLLIN, 0}};
        TEMP_FAILURE_RETRY(poll(watches, 2, service->pidfd < 0 ? RESTART_DELAY_MS : -1));
        if (watches[0].revents)
            return NULL;

        if (service->pidfd >= 0) {
            g_warning("the disk server has died; starting another");
            process_kill(service->pidfd);
            fd_clear(&service->pidfd);
            continue;
        }
        g_autoptr(GError) error = NULL;
        service->pidfd = start(service, &error);
        if (error)
            g_warning("cannot start the disk server: %s", error->message);
    }
}

static void service_free(DiskService *service)
{
    fd_clear(&service->pidfd);
    fd_clear(&service->closing_fd);
    g_strfreev(service->argv);
    g_free(service->pid_path);
    g_free(service);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DiskService, service_free)

DiskService *disk_service_open(const Runtime *runtime, const char *store_directory,
                               const char *exports_directory, GError **error)
{
    g_autofree char *program = program_find_own(DISK_SERVER_PROGRAM, error);
    GStrv argv =
        program ? disk_server_argv(program, store_directory, exports_directory, error) : NULL;
    if (!argv)
        return NULL;

    g_autoptr(DiskService) service = g_new(DiskService, 1);
    *service = (DiskService){
        .runtime = runtime,
        .argv = argv,
        .pid_path = runtime_path(runtime, PID_FILE),
        .closing_fd = eventfd(0, EFD_CLOEXEC),
    };
    service->pidfd = adopt(service);
    if (service->pidfd < 0)
        service->pidfd = start(service, error);
    if (service->pidfd < 0) {
        fail_context(error, "cannot start the disk server");
        return NULL;
    }
    errno = service->closing_fd < 0
                ? EMFILE
                : pthread_create(&service->supervisor, NULL, supervise, service);
    if (errno) {
        fail_errno(error, "cannot watch the disk server");
        return NULL;
    }
    return g_steal_pointer(&service);
}

void disk_service_close(DiskService *service, bool stop)
{
    eventfd_write(service->closing_fd, 1);
    pthread_join(service->supervisor, NULL);
    if (stop && service->pidfd >= 0) {
        /* No VM is left, so it ends at once, and in order, which a leak checker needs. */
        pidfd_send_signal(service->pidfd, SIGQUIT, NULL, 0);
        process_await_exit(service->pidfd, QUIT_TIMEOUT_MS);
        process_kill(service->pidfd);
    }
    service_free(service);
}
