/* Each call runs on the network thread, which alone touches a gateway. */
#include "engine/network/network.h"

#include "engine/network/formats/state.h"
#include "engine/network/gateway/gateway.h"
#include "engine/network/gateway/journal.h"

struct Network {
    NetworkThread *thread;
    Trail *trail;
    Policy *policy;
    Gateway *gateway; /* NULL while detached */
};

/* The arguments and the result of a call to that thread. */
typedef struct {
    Network *network;
    int fd;
    GBytes *state;
    const char *state_path;
    GError **error;
} Call;

Network *network_new(NetworkThread *thread, Trail *trail)
{
    Network *network = g_new0(Network, 1);
    network->thread = thread;
    network->trail = trail_ref(trail);
    network->policy = policy_new(NULL, NULL, NULL, NULL);
    return network;
}

void network_free(Network *network)
{
    network_detach(network);
    policy_unref(network->policy);
    trail_unref(network->trail);
    g_free(network);
}

static void on_policy(void *data)
{
    Network *network = data;
    gateway_set_policy(network->gateway, network->policy);
}

void network_set_policy(Network *network, Policy *policy)
{
    g_autoptr(Policy) former = network->policy;
    network->policy = policy_ref(policy);
    if (network->gateway)
        network_thread_call(network->thread, on_policy, network);
}

static void on_attach(void *data)
{
    Call *call = data;
    Network *network = call->network;
    network->gateway = gateway_new(network->thread, network->trail, network->policy, call->fd,
                                   call->state, call->state_path, call->error);
}

bool network_attach(Network *network, int fd, GBytes *saved, const char *state_path, GError **error)
{
    network_detach(network);
    g_autoptr(GBytes) kept = journal_load(state_path);
    Call call = {network, fd, kept ? kept : saved, state_path, error};
    network_thread_call(network->thread, on_attach, &call);
    return network->gateway != NULL;
}

static void on_detach(void *data)
{
    gateway_free(data);
}

void network_detach(Network *network)
{
    if (network->gateway)
        network_thread_call(network->thread, on_detach, g_steal_pointer(&network->gateway));
}

static void on_save(void *data)
{
    Call *call = data;
    call->state = gateway_save(call->network->gateway);
}

GBytes *network_save(Network *network)
{
    if (!network->gateway)
        return g_byte_array_free_to_bytes(state_begin());
    Call call = {.network = network};
    network_thread_call(network->thread, on_save, &call);
    return call.state;
}
