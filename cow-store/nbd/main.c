/* tine-disks STORE EXPORTS: the disk server of disk/export.h, with a thread for each client.
 *
 * It is safe to kill at any moment, so the usual signals do just that. After SIGQUIT it waits for
 * its clients to leave and frees everything, which a leak checker needs.
 *
 * While no engine runs, this is all that looks after the QEMUs. So it keeps tmp cleaners off its
 * working folder, which is the runtime folder, and it kills the QEMUs if the home is deleted. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/socket.h>

#include "cow-store/base/descriptor-limit.h"
#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "cow-store/disk/export.h"
#include "cow-store/nbd/session.h"

enum {
    ACCEPT_RETRY_MS = 100,
    STORE_CHECK_S = 2,
};

typedef struct {
    DiskServer *server;
    PipePool *pipes;
    const char *store_path;
    int store_fd;
    pthread_mutex_t mutex; /* over the clients */
    pthread_cond_t left;
    GQueue clients; /* of Client */
} Service;

typedef struct {
    Service *service;
    int socket;
} Client;

/* Returns a descriptor that SIGQUIT makes readable. */
static int signals_arrange(void)
{
    signal(SIGPIPE, SIG_IGN);
    const int numbers[] = {SIGHUP, SIGINT, SIGTERM, SIGQUIT};
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++)
        signal(numbers[i], SIG_DFL);
    sigset_t quit;
    sigemptyset(&quit);
    sigaddset(&quit, SIGQUIT);
    pthread_sigmask(SIG_SETMASK, &quit, NULL);
    return signalfd(-1, &quit, SFD_CLOEXEC);
}

static void *client_run(void *data)
{
    g_autofree Client *client = data;
    Service *service = client->service;
    nbd_session_run(service->server, client->socket, service->pipes);

    LOCK_SCOPE(&service->mutex);
    close(client->socket);
    g_queue_remove(&service->clients, client);
    pthread_cond_signal(&service->left);
    return NULL;
}

static void kill_if_qemu(void *data, void *unused)
{
    struct ucred peer = {0};
    getsockopt(((Client *)data)->socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    g_autofree char *path = g_strdup_printf("/proc/%d/comm", peer.pid);
    g_autofree char *name = file_load(path, NULL, NULL);
    if (name && g_str_has_prefix(name, "qemu-system"))
        kill(peer.pid, SIGKILL);
}

/* With the mutex. No engine can ever adopt the VMs of a store that is gone. Where another has taken
 * its place, that one's engine decides. */
static bool service_end_if_abandoned(Service *service)
{
    if (!file_is_deleted(service->store_fd) || access(service->store_path, F_OK) == 0)
        return false;
    g_queue_foreach(&service->clients, kill_if_qemu, NULL);
    return true;
}

static bool client_accept(Service *service, GError **error)
{
    auto_fd int socket = accept4(DISK_SERVER_SOCKET_FD, NULL, NULL, SOCK_CLOEXEC);
    if (socket < 0)
        return fail_errno(error, "cannot accept a client");
    Client *client = g_new(Client, 1);
    *client = (Client){service, socket};
    LOCK_SCOPE(&service->mutex);
    pthread_t thread;
    errno = pthread_create(&thread, NULL, client_run, client);
    if (errno) {
        g_free(client);
        return fail_errno(error, "cannot start a thread for a client");
    }
    pthread_detach(thread);
    g_steal_fd(&socket);
    g_queue_push_tail(&service->clients, client);
    return true;
}

/* A lack of descriptors or threads passes, and is no reason to drop the clients that it has. */
static void service_run(Service *service, int quit_fd)
{
    struct pollfd watches[] = {{quit_fd, POLLIN, 0}, {DISK_SERVER_SOCKET_FD, POLLIN, 0}};
    for (;;) {
        int ready = poll(watches, G_N_ELEMENTS(watches), STORE_CHECK_S * 1000);
        g_autoptr(GError) error = NULL;
        if (ready > 0 && watches[0].revents)
            return;
        if (ready > 0 && !client_accept(service, &error)) {
            g_printerr("%s: %s\n", g_get_prgname(), error->message);
            poll(watches, 1, ACCEPT_RETRY_MS);
        }
        LOCK_SCOPE(&service->mutex);
        if (service_end_if_abandoned(service))
            return;
    }
}

static void service_drain(Service *service)
{
    LOCK_SCOPE(&service->mutex);
    while (service->clients.length > 0) {
        struct timespec due;
        clock_gettime(CLOCK_MONOTONIC, &due);
        due.tv_sec += STORE_CHECK_S;
        pthread_cond_clockwait(&service->left, &service->mutex, CLOCK_MONOTONIC, &due);
        service_end_if_abandoned(service);
    }
}

static bool is_listening(int fd)
{
    int listening = 0;
    getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &(socklen_t){sizeof listening});
    return listening;
}

int main(int argc, char **argv)
{
    g_set_prgname(DISK_SERVER_PROGRAM);
    if (argc != 3 || !is_listening(DISK_SERVER_SOCKET_FD)) {
        g_printerr("%s: only Tine's engine can start this program\n", g_get_prgname());
        return 2;
    }
    auto_fd int quit_fd = signals_arrange();
    descriptor_limit_raise(); /* each disk takes some eight */
    g_autoptr(GError) error = NULL;
    DiskServer *server = disk_server_new(argv[1], argv[2], &error);
    if (!server) {
        g_printerr("%s: %s\n", g_get_prgname(), error->message);
        return EXIT_FAILURE;
    }
    Service service = {
        .server = server,
        .pipes = pipe_pool_new(),
        .store_path = argv[1],
        .store_fd = open(argv[1], O_PATH | O_CLOEXEC),
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .left = PTHREAD_COND_INITIALIZER,
    };
    directory_hold(".", NULL); /* until it exits */
    service_run(&service, quit_fd);
    service_drain(&service);
    pipe_pool_free(service.pipes);
    disk_server_free(server);
    return EXIT_SUCCESS;
}
