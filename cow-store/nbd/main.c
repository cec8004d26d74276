/* tine-disks STORE EXPORTS: the disk server of disk/server.h, with a thread for each client.
 *
 * It is safe to kill at any moment, so the usual signals do just that. After SIGQUIT it waits for
 * its clients to leave and frees everything, which a leak checker needs. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/socket.h>

#include "cow-store/base/descriptor-limit.h"
#include "cow-store/base/scope.h"
#include "cow-store/disk/server.h"
#include "cow-store/nbd/handshake.h"
#include "cow-store/nbd/requests.h"

enum {
    ACCEPT_RETRY_MS = 100
};

typedef struct {
    DiskServer *server;
    PipePool *pipes;
    pthread_mutex_t mutex; /* over the count */
    pthread_cond_t left;
    unsigned client_count;
} Service;

typedef struct {
    Service *service;
    int socket;
} Arrival;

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
    Arrival arrival = *(Arrival *)data;
    g_free(data);
    Service *service = arrival.service;
    DiskConnection *connection = handshake_run(service->server, arrival.socket);
    if (connection) {
        requests_serve(connection, arrival.socket, service->pipes);
        disk_connection_free(connection);
    }
    close(arrival.socket);

    LOCK_SCOPE(&service->mutex);
    service->client_count--;
    pthread_cond_signal(&service->left);
    return NULL;
}

static bool client_accept(Service *service, GError **error)
{
    auto_fd int socket = accept4(DISK_SERVER_SOCKET_FD, NULL, NULL, SOCK_CLOEXEC);
    if (socket < 0)
        return fail_errno(error, "cannot accept a client");
    Arrival *arrival = g_new(Arrival, 1);
    *arrival = (Arrival){service, socket};
    LOCK_SCOPE(&service->mutex);
    pthread_t thread;
    errno = pthread_create(&thread, NULL, client_run, arrival);
    if (errno) {
        g_free(arrival);
        return fail_errno(error, "cannot start a thread for a client");
    }
    pthread_detach(thread);
    g_steal_fd(&socket);
    service->client_count++;
    return true;
}

/* A lack of descriptors or threads passes, and is no reason to drop the clients that it has. */
static void service_run(Service *service, int quit_fd)
{
    struct pollfd watches[] = {{quit_fd, POLLIN, 0}, {DISK_SERVER_SOCKET_FD, POLLIN, 0}};
    while (poll(watches, G_N_ELEMENTS(watches), -1) < 0 || !watches[0].revents) {
        g_autoptr(GError) error = NULL;
        if (!client_accept(service, &error)) {
            g_printerr("%s: %s\n", g_get_prgname(), error->message);
            poll(watches, 1, ACCEPT_RETRY_MS);
        }
    }
    LOCK_SCOPE(&service->mutex);
    while (service->client_count > 0)
        pthread_cond_wait(&service->left, &service->mutex);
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
    Service service = {server, pipe_pool_new(), PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                       0};
    service_run(&service, quit_fd);
    pipe_pool_free(service.pipes);
    disk_server_free(server);
    return EXIT_SUCCESS;
}
