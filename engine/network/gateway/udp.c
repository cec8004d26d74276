#include "engine/network/gateway/udp.h"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#include "cow-store/base/scope.h"
#include "engine/network/gateway/connector.h"
#include "engine/network/gateway/watch.h"

enum {
    FLOW_LIMIT = 256,
    IDLE_MS = 120 * 1000,
    /* For datagrams that arrive while a flow is connecting. */
    EARLY_LIMIT = 256,
    EARLY_LIMIT_BYTES = 128 * 1024,
};

struct UdpFlows {
    GatewayContext *context;
    GHashTable *by_tuple; /* of Flow */
};

typedef struct {
    UdpFlows *flows;
    GatewayContext *context;
    Tuple tuple;
    bool is_ping;
    uint8_t last_sequence[PACKET_ECHO_SEQUENCE_BYTES]; /* of a ping, which a refusal quotes */
    Connector *connector;
    GQueue early; /* of GBytes */
    size_t early_bytes;
    int fd;
    Watch *watch;
    int64_t used_us;
} Flow;

static void flow_free(void *data)
{
    Flow *flow = data;
    g_clear_pointer(&flow->connector, connector_free);
    g_queue_clear_full(&flow->early, (GDestroyNotify)g_bytes_unref);
    watch_free(flow->watch);
    fd_clear(&flow->fd);
    network_thread_count_flows(flow->context->thread, -1);
    g_free(flow);
}

UdpFlows *udp_flows_new(GatewayContext *context)
{
    UdpFlows *flows = g_new(UdpFlows, 1);
    *flows = (UdpFlows){context, g_hash_table_new_full(tuple_hash, tuple_equal, NULL, flow_free)};
    return flows;
}

void udp_flows_free(UdpFlows *flows)
{
    g_hash_table_unref(flows->by_tuple);
    g_free(flows);
}

static void flow_remove(Flow *flow)
{
    g_hash_table_remove(flow->flows->by_tuple, &flow->tuple);
}

static void flow_refuse(const Flow *flow)
{
    const Packet datagram = {
        .kind = flow->is_ping ? PACKET_PING : PACKET_UDP,
        .tuple = flow->tuple,
        .data = flow->last_sequence,
        .size = flow->is_ping ? sizeof flow->last_sequence : 0,
    };
    packet_write_refusal(&flow->context->to_guest, &datagram);
}

static void flow_watch(void *tuple, void *value, void *data)
{
    Flow *flow = value;
    bool reads = flow->fd >= 0 && !nic_is_congested(flow->context->nic);
    watch_set_fd(flow->watch, flow->fd, reads ? G_IO_IN : 0);
}

/* The kernel fills in the checksum and an identifier of its own. */
static ssize_t flow_send_ping(const Flow *flow, const void *data, size_t size)
{
    bool is_v4 = address_is_v4(connector_get_target(flow->connector)->address);
    uint8_t message[PACKET_ECHO_HEADER_BYTES + PACKET_MTU] = {is_v4 ? ICMP_ECHO
                                                                    : ICMP6_ECHO_REQUEST};
    g_assert(size <= PACKET_MTU);
    memcpy(message + PACKET_ECHO_HEADER_BYTES, data, size);
    return send(flow->fd, message, PACKET_ECHO_HEADER_BYTES + size, 0);
}

static void flow_send(Flow *flow, const void *data, size_t size)
{
    flow->used_us = g_get_monotonic_time();
    if (flow->is_ping)
        memcpy(flow->last_sequence, data, sizeof flow->last_sequence);
    if (flow->fd >= 0) {
        ssize_t sent =
            flow->is_ping ? flow_send_ping(flow, data, size) : send(flow->fd, data, size, 0);
        if (sent < 0 && errno == ECONNREFUSED)
            flow_refuse(flow);
    } else if (flow->early.length < EARLY_LIMIT && flow->early_bytes + size <= EARLY_LIMIT_BYTES) {
        g_queue_push_tail(&flow->early, g_bytes_new(data, size));
        flow->early_bytes += size;
    }
}

static void flow_receive(Flow *flow)
{
    uint8_t bytes[PACKET_DATAGRAM_LIMIT];
    ssize_t size = recv(flow->fd, bytes, sizeof bytes, MSG_TRUNC);
    flow->used_us = g_get_monotonic_time();
    if (size < 0 && errno != EAGAIN)
        flow_refuse(flow);
    if (size < 0 || size > PACKET_DATAGRAM_LIMIT)
        return;
    const FrameSink *sink = &flow->context->to_guest;
    if (!flow->is_ping)
        packet_write_udp(sink, &flow->tuple, bytes, size);
    else if (size > PACKET_ECHO_HEADER_BYTES)
        packet_write_echo_reply(sink, &flow->tuple, bytes + PACKET_ECHO_HEADER_BYTES,
                                size - PACKET_ECHO_HEADER_BYTES);
}

static void on_ready(GIOCondition ready, void *data)
{
    Flow *flow = data;
    if (ready)
        flow_receive(flow);
    int64_t idle_ms = (g_get_monotonic_time() - flow->used_us) / G_TIME_SPAN_MILLISECOND;
    if (idle_ms >= IDLE_MS) {
        flow_remove(flow);
        return;
    }
    if (!watch_has_timer(flow->watch))
        watch_set_timer(flow->watch, (int)(IDLE_MS - idle_ms));
    flow_watch(NULL, flow, NULL);
}

static void on_connected(int fd, void *data)
{
    Flow *flow = data;
    if (fd < 0) {
        flow_refuse(flow);
        flow_remove(flow);
        return;
    }
    flow->fd = fd;
    for (GBytes *bytes; (bytes = g_queue_pop_head(&flow->early)); g_bytes_unref(bytes))
        flow_send(flow, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
    watch_set_timer(flow->watch, IDLE_MS);
    flow_watch(NULL, flow, NULL);
}

static void flow_keep_idlest(void *tuple, void *value, void *data)
{
    Flow *flow = value;
    Flow **idlest = data;
    if (!*idlest || flow->used_us < (*idlest)->used_us)
        *idlest = flow;
}

/* Nothing says when a UDP flow is over, so the one that has been idle for longest gives way. */
static bool udp_make_room(UdpFlows *flows)
{
    if (g_hash_table_size(flows->by_tuple) < FLOW_LIMIT &&
        network_thread_has_room(flows->context->thread))
        return true;
    Flow *idlest = NULL;
    g_hash_table_foreach(flows->by_tuple, flow_keep_idlest, &idlest);
    if (idlest)
        flow_remove(idlest);
    return idlest != NULL;
}

static Flow *flow_open(UdpFlows *flows, const Packet *first)
{
    GatewayContext *context = flows->context;
    Flow *flow = g_new(Flow, 1);
    *flow = (Flow){.flows = flows, .context = context, .tuple = first->tuple, .fd = -1};
    flow->is_ping = first->kind == PACKET_PING;
    flow->watch = watch_new(context->loop, on_ready, flow);
    flow->connector = connector_new(context, flow->is_ping ? IPPROTO_ICMP : IPPROTO_UDP,
                                    &flow->tuple, on_connected, flow);
    bool admitted = flow->connector && udp_make_room(flows);
    network_thread_count_flows(context->thread, 1);
    if (admitted)
        g_hash_table_insert(flows->by_tuple, &flow->tuple, flow);
    else
        g_clear_pointer(&flow, flow_free);
    return flow;
}

void udp_flows_input(UdpFlows *flows, const Packet *datagram)
{
    Flow *flow = g_hash_table_lookup(flows->by_tuple, &datagram->tuple);
    if (!flow)
        flow = flow_open(flows, datagram);
    if (flow)
        flow_send(flow, datagram->data, datagram->size);
    else
        packet_write_refusal(&flows->context->to_guest, datagram);
}

static gboolean flow_review(void *tuple, void *value, void *data)
{
    Flow *flow = value;
    if (connector_review(flow->connector))
        return false;
    flow_refuse(flow);
    return true;
}

void udp_flows_review(UdpFlows *flows)
{
    g_hash_table_foreach_remove(flows->by_tuple, flow_review, NULL);
}

void udp_flows_resume(UdpFlows *flows)
{
    g_hash_table_foreach(flows->by_tuple, flow_watch, NULL);
}
