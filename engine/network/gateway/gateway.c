#include "engine/network/gateway/gateway.h"

#include "engine/network/formats/state.h"
#include "engine/network/gateway/dial.h"
#include "engine/network/gateway/name-server.h"
#include "engine/network/gateway/tcp.h"
#include "engine/network/gateway/udp.h"

static void gateway_capture(Gateway *gateway, const uint8_t *frame, size_t size)
{
    if (policy_record(gateway->policy)->pcap)
        trail_capture_frame(gateway->trail, frame, size);
}

static void on_frame_for_guest(const uint8_t *frame, size_t size, void *data)
{
    Gateway *gateway = data;
    gateway_capture(gateway, frame, size);
    wire_send(gateway->wire, frame, size);
}

static void gateway_route(Gateway *gateway, const Packet *packet)
{
    switch (packet->kind) {
    case PACKET_ARP:
        /* Every neighbour is answered for, so that it is refused at once and not sought in vain. */
        if (packet->tuple.address != GUEST_V4)
            packet_write_arp(&gateway->to_guest, TO_GUEST, packet->tuple.address);
        break;
    case PACKET_TCP:
        tcp_flows_input(gateway, packet);
        break;
    case PACKET_UDP:
        if (name_server_is_at(&packet->tuple))
            name_server_input(gateway->name_server, packet);
        else
            udp_flows_input(gateway, packet);
        break;
    default:
        dial_note_impossible(gateway, "icmp", &packet->tuple);
        packet_write_refusal(&gateway->to_guest, packet);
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
    tcp_flows_resume(data);
    udp_flows_resume(data);
}

static GBytes *on_state_wanted(void *data)
{
    return gateway_save(data);
}

static bool gateway_restore(Gateway *gateway, GBytes *state, GError **error)
{
    g_autoptr(GArray) tuples = g_array_new(false, false, sizeof(Tuple));
    if (state && !state_parse(state, gateway->names, tuples, error))
        return false;
    for (unsigned i = 0; i < tuples->len; i++)
        cuts_add(gateway->cuts, &g_array_index(tuples, Tuple, i));
    return true;
}

Gateway *gateway_new(NetworkHub *hub, Trail *trail, Policy *policy, int fd, GBytes *state,
                     const char *state_path, GError **error)
{
    static const WireHandlers handlers = {.received = on_frame_from_guest, .drained = on_drained};
    Gateway *gateway = g_new0(Gateway, 1);
    gateway->hub = hub;
    gateway->trail = trail;
    gateway->policy = policy_ref(policy);
    gateway->wire = wire_new(hub->context, fd, &handlers, gateway);
    gateway->to_guest = (FrameSink){on_frame_for_guest, gateway};
    gateway->names = names_new();
    gateway->resolver = resolver_new(hub->context);
    gateway->name_server = name_server_new(gateway);
    gateway->tcp_flows = tcp_flows_new();
    gateway->udp_flows = udp_flows_new();
    gateway->cuts = cuts_new(hub->context, &gateway->to_guest);

    if (hub_open_door(hub, state_path, error) && gateway_restore(gateway, state, error))
        gateway->journal = journal_new(state_path, on_state_wanted, gateway, error);
    if (!gateway->journal)
        g_clear_pointer(&gateway, gateway_free);
    return gateway;
}

void gateway_free(Gateway *gateway)
{
    g_clear_pointer(&gateway->journal, journal_free);
    cuts_free(gateway->cuts);
    g_hash_table_unref(gateway->udp_flows);
    g_hash_table_unref(gateway->tcp_flows);
    name_server_free(gateway->name_server);
    resolver_free(gateway->resolver);
    names_free(gateway->names);
    reassembly_clear(&gateway->reassembly);
    wire_free(gateway->wire);
    policy_unref(gateway->policy);
    g_free(gateway);
}

void gateway_set_policy(Gateway *gateway, Policy *policy)
{
    g_autoptr(Policy) former = gateway->policy;
    gateway->policy = policy_ref(policy);
    name_server_review(gateway->name_server);
    tcp_flows_review(gateway);
    udp_flows_review(gateway);
}

GBytes *gateway_save(Gateway *gateway)
{
    GByteArray *state = state_begin();
    for (const GList *link = names_list(gateway->names); link; link = link->next)
        state_add_name(state, link->data);
    cuts_save(gateway->cuts, state);
    tcp_flows_save(gateway, state);
    return g_byte_array_free_to_bytes(state);
}
