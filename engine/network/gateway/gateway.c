#include "engine/network/gateway/gateway.h"

#include "engine/network/formats/state.h"
#include "engine/network/gateway/name-server.h"
#include "engine/network/gateway/tcp.h"
#include "engine/network/gateway/udp.h"

struct Gateway {
    GatewayContext context;
    Reassembly reassembly;
    NameServer *name_server;
    TcpFlows *tcp_flows;
    UdpFlows *udp_flows;
};

static void gateway_capture(Gateway *gateway, const uint8_t *frame, size_t size)
{
    if (policy_record(gateway->context.policy)->pcap)
        trail_capture_frame(gateway->context.trail, frame, size);
}

static void on_frame_for_guest(const uint8_t *frame, size_t size, void *data)
{
    Gateway *gateway = data;
    gateway_capture(gateway, frame, size);
    nic_send(gateway->context.nic, frame, size);
}

static void gateway_route(Gateway *gateway, const Packet *packet)
{
    switch (packet->kind) {
    case PACKET_ARP:
        /* Answer for every address, so that a connection to it is refused and does not time out. */
        if (packet->tuple.address != GUEST_V4)
            packet_write_arp(&gateway->context.to_guest, TO_GUEST, packet->tuple.address);
        break;
    case PACKET_TCP:
        tcp_flows_input(gateway->tcp_flows, packet);
        break;
    case PACKET_UDP:
        if (name_server_is_at(&packet->tuple))
            name_server_input(gateway->name_server, packet);
        else
            udp_flows_input(gateway->udp_flows, packet);
        break;
    case PACKET_PING:
        if (packet->tuple.address == GATEWAY_V4 || packet->tuple.address == NAME_SERVER_V4)
            packet_write_echo_reply(&gateway->context.to_guest, &packet->tuple, packet->data,
                                    packet->size);
        else
            udp_flows_input(gateway->udp_flows, packet);
        break;
    case PACKET_FRAGMENT:
        g_assert_not_reached();
    }
}

static void on_frame_from_guest(const uint8_t *frame, size_t size, void *data)
{
    Gateway *gateway = data;
    gateway_capture(gateway, frame, size);
    Packet packet;
    if (!packet_parse(frame, size, FROM_GUEST, &packet))
        return;
    if (packet.kind != PACKET_FRAGMENT) {
        gateway_route(gateway, &packet);
    } else if (reassembly_add(&gateway->reassembly, &packet)) {
        gateway_route(gateway, &packet);
        reassembly_clear(&gateway->reassembly);
    }
}

static void on_drained(void *data)
{
    Gateway *gateway = data;
    tcp_flows_resume(gateway->tcp_flows);
    udp_flows_resume(gateway->udp_flows);
}

static GBytes *on_state_wanted(void *data)
{
    return gateway_save(data);
}

static bool gateway_restore(Gateway *gateway, GBytes *state, GError **error)
{
    g_autoptr(GArray) tuples = g_array_new(false, false, sizeof(Tuple));
    if (state && !state_parse(state, gateway->context.names, tuples, error))
        return false;
    for (unsigned i = 0; i < tuples->len; i++)
        tcp_flows_add_stale(gateway->tcp_flows, &g_array_index(tuples, Tuple, i));
    return true;
}

Gateway *gateway_new(NetworkThread *thread, Trail *trail, Policy *policy, int fd, GBytes *state,
                     const char *state_path, GError **error)
{
    static const NicHandlers handlers = {.received = on_frame_from_guest, .drained = on_drained};
    Gateway *gateway = g_new0(Gateway, 1);
    GMainContext *loop = network_thread_loop(thread);
    gateway->context = (GatewayContext){
        .thread = thread,
        .loop = loop,
        .trail = trail,
        .policy = policy_ref(policy),
        .nic = nic_new(loop, fd, &handlers, gateway),
        .to_guest = {on_frame_for_guest, gateway},
        .names = names_new(),
        .resolver = resolver_new(loop, network_thread_upstreams(thread)),
    };
    gateway->name_server = name_server_new(&gateway->context);
    gateway->tcp_flows = tcp_flows_new(&gateway->context, gateway->name_server);
    gateway->udp_flows = udp_flows_new(&gateway->context);

    if (network_thread_open_placeholder(thread, state_path, error) &&
        gateway_restore(gateway, state, error))
        gateway->context.journal = journal_new(state_path, on_state_wanted, gateway, error);
    if (!gateway->context.journal)
        g_clear_pointer(&gateway, gateway_free);
    return gateway;
}

void gateway_free(Gateway *gateway)
{
    g_clear_pointer(&gateway->context.journal, journal_free);
    udp_flows_free(gateway->udp_flows);
    tcp_flows_free(gateway->tcp_flows);
    name_server_free(gateway->name_server);
    resolver_free(gateway->context.resolver);
    names_free(gateway->context.names);
    reassembly_clear(&gateway->reassembly);
    nic_free(gateway->context.nic);
    policy_unref(gateway->context.policy);
    g_free(gateway);
}

void gateway_set_policy(Gateway *gateway, Policy *policy)
{
    g_autoptr(Policy) former = gateway->context.policy;
    gateway->context.policy = policy_ref(policy);
    name_server_review(gateway->name_server);
    tcp_flows_review(gateway->tcp_flows);
    udp_flows_review(gateway->udp_flows);
}

GBytes *gateway_save(Gateway *gateway)
{
    GByteArray *state = state_begin();
    for (const GList *link = names_list(gateway->context.names); link; link = link->next)
        state_add_name(state, link->data);
    tcp_flows_save(gateway->tcp_flows, state);
    return g_byte_array_free_to_bytes(state);
}
