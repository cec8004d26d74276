#include "engine/network/gateway/thread.h"

#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "cow-store/base/scope.h"
#include "snapshot/memory/unix-socket.h"

enum {
    /* A connection takes up to four, and guests must leave the engine some of its own. */
    DESCRIPTORS_PER_FLOW = 5
};

struct NetworkThread {
    Vault *vault;
    Upstreams *upstreams;
    GMainContext *loop;
    pthread_t id;

    /* The thread's own. */
    bool stopping;
    size_t flow_count;
    char *placeholder_path; /* through the file's descriptor; NULL until the first gateway */
    int placeholder_fd;
    int placeholder_file_fd;
};

typedef struct {
    LoopFunc function;
    void *data;
    sem_t done;
} Call;

static void *thread_run(void *data)
{
    NetworkThread *thread = data;
    pthread_setname_np(pthread_self(), "network");

    /* libslirp writes to sockets without MSG_NOSIGNAL. */
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);

    g_main_context_acquire(thread->loop);
    while (!thread->stopping)
        g_main_context_iteration(thread->loop, TRUE);
    g_main_context_release(thread->loop);
    return NULL;
}

NetworkThread *network_thread_new(Vault *vault, Upstreams *upstreams)
{
    NetworkThread *thread = g_new0(NetworkThread, 1);
    thread->vault = vault;
    thread->upstreams = upstreams;
    thread->placeholder_fd = thread->placeholder_file_fd = -1;
    thread->loop = g_main_context_new();
    int failure = pthread_create(&thread->id, NULL, thread_run, thread);
    if (failure)
        g_error("cannot start the network's thread: %s", g_strerror(failure));
    return thread;
}

static void thread_stop(void *data)
{
    NetworkThread *thread = data;

    thread->stopping = true;
}

void network_thread_free(NetworkThread *thread)
{
    loop_post(thread->loop, thread_stop, thread);
    pthread_join(thread->id, NULL);
    g_main_context_unref(thread->loop);
    fd_clear(&thread->placeholder_fd);
    fd_clear(&thread->placeholder_file_fd);
    g_free(thread->placeholder_path);
    upstreams_free(thread->upstreams);
    g_free(thread);
}

static void call_run(void *data)
{
    Call *call = data;
    call->function(call->data);
    sem_post(&call->done);
}

void network_thread_call(NetworkThread *thread, LoopFunc function, void *data)
{
    Call call = {.function = function, .data = data};
    sem_init(&call.done, 0, 0);
    loop_post(thread->loop, call_run, &call);
    TEMP_FAILURE_RETRY(sem_wait(&call.done));
    sem_destroy(&call.done);
}

bool network_thread_has_room(const NetworkThread *thread)
{
    struct rlimit descriptors;
    return getrlimit(RLIMIT_NOFILE, &descriptors) == 0 &&
           thread->flow_count < descriptors.rlim_cur / DESCRIPTORS_PER_FLOW;
}

void network_thread_count_flows(NetworkThread *thread, int change)
{
    thread->flow_count += change;
}

GMainContext *network_thread_loop(const NetworkThread *thread)
{
    return thread->loop;
}

Vault *network_thread_vault(const NetworkThread *thread)
{
    return thread->vault;
}

const Upstreams *network_thread_upstreams(const NetworkThread *thread)
{
    return thread->upstreams;
}

bool network_thread_open_placeholder(NetworkThread *thread, const char *beside, GError **error)
{
    if (thread->placeholder_path)
        return true;
    g_autofree char *path = g_strconcat(beside, ".sock", NULL);
    auto_fd int listening_fd = unix_socket_listen(path, 0600, error);
    if (listening_fd < 0)
        return false;
    auto_fd int file_fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (file_fd < 0 || unlink(path) < 0 || fcntl(listening_fd, F_SETFL, O_NONBLOCK) < 0)
        return fail_errno(error, "cannot make the socket %s private", path);
    thread->placeholder_path = g_strdup_printf("/proc/self/fd/%d", file_fd);
    thread->placeholder_fd = g_steal_fd(&listening_fd);
    thread->placeholder_file_fd = g_steal_fd(&file_fd);
    return true;
}

const char *network_thread_placeholder_path(const NetworkThread *thread)
{
    return thread->placeholder_path;
}

void network_thread_drain_placeholder(NetworkThread *thread)
{
    int fd;
    while ((fd = accept4(thread->placeholder_fd, NULL, NULL, SOCK_CLOEXEC)) >= 0)
        close(fd);
}
