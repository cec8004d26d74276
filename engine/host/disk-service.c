#include "engine/host/disk-service.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "cow-store/base/program.h"
#include "cow-store/base/scope.h"
#include "cow-store/base/unix-socket.h"
#include "cow-store/disk/server.h"
#include "engine/host/process.h"

enum {
    RESTART_DELAY_MS = 200
};

struct DiskService {
    const Runtime *runtime;
    GStrv argv;
    char *pid_path;
    int pidfd; /* the supervisor's, while that runs */
    int closing_fd;
    pthread_t supervisor;
};

/* The pid file may be stale. Only our server has the runtime folder as its working folder. */
static int adopt(DiskService *service)
{
    g_autofree char *text = NULL;
    if (!g_file_get_contents(service->pid_path, &text, NULL, NULL))
        return -1;
    pid_t pid = (pid_t)g_ascii_strtoll(text, NULL, 10);
    auto_fd int pidfd = process_open(pid);
    g_autofree char *link = g_strdup_printf("/proc/%d/cwd", pid);
    g_autofree char *directory = g_file_read_link(link, NULL);
    g_autofree char *ours = realpath(service->runtime->directory, NULL);
    return directory && g_strcmp0(directory, ours) == 0 ? g_steal_fd(&pidfd) : -1;
}

static void leave_session(void *data)
{
    setsid();
}

static int start(DiskService *service, GError **error)
{
    g_autofree char *socket_path = runtime_path(service->runtime, DISK_SERVICE_SOCKET);
    auto_fd int listener = unix_socket_listen(socket_path, 0600, error);
    if (listener < 0 || !runtime_share(service->runtime, socket_path, 0660, error))
        return -1;

    GPid pid;
    if (!g_spawn_async_with_pipes_and_fds(
            service->runtime->directory, (const char *const *)service->argv, NULL,
            G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_STDOUT_TO_DEV_NULL, leave_session, NULL, -1, -1, -1,
            &listener, (int[]){DISK_SERVER_SOCKET_FD}, 1, &pid, NULL, NULL, NULL, error))
        return -1;

    auto_fd int pidfd = process_open(pid);
    if (pidfd < 0) {
        fail_errno(error, "cannot watch process %d", pid);
        return -1;
    }
    g_autofree char *text = g_strdup_printf("%d\n", pid);
    if (!g_file_set_contents_full(service->pid_path, text, -1, G_FILE_SET_CONTENTS_NONE, 0600,
                                  error)) {
        process_kill(pidfd);
        return -1;
    }
    return g_steal_fd(&pidfd);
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
        .pid_path = runtime_path(runtime, "disks.pid"),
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
    if (stop && service->pidfd >= 0)
        process_kill(service->pidfd);
    service_free(service);
}
