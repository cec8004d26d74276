#include "engine/network/gateway.h"

#include "engine/network/state.h"
#include "engine/network/wire.h"

struct Gateway {
    Trail *trail;
    Policy *policy;
    Wire *wire;
};

static void on_send(const uint8_t *frame, size_t size, void *data)
{
    Gateway *gateway = data;
    wire_send(gateway->wire, frame, size);
}

static void on_frame(const uint8_t *frame, size_t size, void *data)
{
    const FrameSink sink = {on_send, data};
    Packet packet;
    if (!packet_parse(frame, size, FROM_GUEST, &packet) || packet.kind == PACKET_FRAGMENT)
        return;
    if (packet.kind == PACKET_ARP)
        packet_write_arp(&sink, TO_GUEST, packet.tuple.address);
    else
        packet_write_refusal(&sink, &packet);
}

static void on_drained(void *data)
{
}

Gateway *gateway_new(NetworkHub *hub, Trail *trail, Policy *policy, int fd, GBytes *state,
                     const char *state_path, GError **error)
{
    static const WireHandlers handlers = {on_frame, on_drained};
    Gateway *gateway = g_new0(Gateway, 1);
    *gateway = (Gateway){trail, policy_ref(policy), wire_new(hub->context, fd, &handlers, gateway)};
    return gateway;
}

void gateway_free(Gateway *gateway)
{
    wire_free(gateway->wire);
    policy_unref(gateway->policy);
    g_free(gateway);
}

void gateway_set_policy(Gateway *gateway, Policy *policy)
{
    policy_unref(gateway->policy);
    gateway->policy = policy_ref(policy);
}

GBytes *gateway_save(Gateway *gateway)
{
    return g_byte_array_free_to_bytes(state_begin());
}
