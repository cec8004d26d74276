#include "engine/network/gateway/hub.h"

#include <semaphore.h>
#include <signal.h>
#include <sys/resource.h>

enum {
    /* A connection takes up to four, and guests must leave the engine some of its own. */
    DESCRIPTORS_PER_FLOW = 5
};

typedef struct {
    LoopFunc function;
    void *data;
    sem_t done;
} Call;

static void *hub_run(void *data)
{
    NetworkHub *hub = data;
    pthread_setname_np(pthread_self(), "network");

    /* libslirp writes to sockets without MSG_NOSIGNAL. */
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);

    g_main_context_acquire(hub->context);
    while (!hub->stopping)
        g_main_context_iteration(hub->context, TRUE);
    g_main_context_release(hub->context);
    return NULL;
}

NetworkHub *network_hub_new(Vault *vault)
{
    NetworkHub *hub = g_new0(NetworkHub, 1);
    hub->vault = vault;
    hub->context = g_main_context_new();
    int failure = pthread_create(&hub->thread, NULL, hub_run, hub);
    if (failure)
        g_error("cannot start the network's thread: %s", g_strerror(failure));
    return hub;
}

static void hub_stop(void *data)
{
    NetworkHub *hub = data;
    g_clear_pointer(&hub->door, door_free);
    hub->stopping = true;
}

void network_hub_free(NetworkHub *hub)
{
    loop_post(hub->context, hub_stop, hub);
    pthread_join(hub->thread, NULL);
    g_main_context_unref(hub->context);
    g_free(hub);
}

static void call_run(void *data)
{
    Call *call = data;
    call->function(call->data);
    sem_post(&call->done);
}

void hub_call(NetworkHub *hub, LoopFunc function, void *data)
{
    Call call = {.function = function, .data = data};
    sem_init(&call.done, 0, 0);
    loop_post(hub->context, call_run, &call);
    TEMP_FAILURE_RETRY(sem_wait(&call.done));
    sem_destroy(&call.done);
}

bool hub_open_door(NetworkHub *hub, const char *beside, GError **error)
{
    if (!hub->door) {
        g_autofree char *path = g_strconcat(beside, ".door", NULL);
        hub->door = door_new(path, error);
    }
    return hub->door != NULL;
}

bool hub_has_room(const NetworkHub *hub)
{
    struct rlimit descriptors;
    return getrlimit(RLIMIT_NOFILE, &descriptors) == 0 &&
           hub->flow_count < descriptors.rlim_cur / DESCRIPTORS_PER_FLOW;
}
