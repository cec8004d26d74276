/* Each call is carried to the hub's thread, which alone touches a gateway. */
#include "engine/network/network.h"

#include "engine/network/formats/state.h"
#include "engine/network/gateway/gateway.h"

struct Network {
    NetworkHub *hub;
    Trail *trail;
    Policy *policy;
    Gateway *gateway; /* NULL while detached */
};

typedef struct {
    Network *network;
    int fd;
    GBytes *state;
    const char *state_path;
    GError **error;
} Errand;

Network *network_new(NetworkHub *hub, Trail *trail)
{
    Network *network = g_new0(Network, 1);
    network->hub = hub;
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
        hub_call(network->hub, on_policy, network);
}

static void on_attach(void *data)
{
    Errand *errand = data;
    Network *network = errand->network;
    network->gateway = gateway_new(network->hub, network->trail, network->policy, errand->fd,
                                   errand->state, errand->state_path, errand->error);
}

bool network_attach(Network *network, int fd, GBytes *saved, const char *state_path, GError **error)
{
    network_detach(network);
    g_autoptr(GBytes) kept = journal_load(state_path);
    Errand errand = {network, fd, kept ? kept : saved, state_path, error};
    hub_call(network->hub, on_attach, &errand);
    return network->gateway != NULL;
}

static void on_detach(void *data)
{
    gateway_free(data);
}

void network_detach(Network *network)
{
    if (network->gateway)
        hub_call(network->hub, on_detach, g_steal_pointer(&network->gateway));
}

static void on_save(void *data)
{
    Errand *errand = data;
    errand->state = gateway_save(errand->network->gateway);
}

GBytes *network_save(Network *network)
{
    if (!network->gateway)
        return g_byte_array_free_to_bytes(state_begin());
    Errand errand = {.network = network};
    hub_call(network->hub, on_save, &errand);
    return errand.state;
}
