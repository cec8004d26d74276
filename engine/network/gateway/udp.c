#include "engine/network/gateway/udp.h"

#include "cow-store/base/scope.h"
#include "engine/network/gateway/dial.h"
#include "engine/network/gateway/watch.h"

enum {
    FLOW_LIMIT = 256,
    IDLE_MS = 120 * 1000,
    /* For what comes while a flow dials. */
    EARLY_LIMIT = 256,
    EARLY_LIMIT_BYTES = 128 * 1024,
};

typedef struct {
    Gateway *gateway;
    Tuple tuple;
    Dial *dial;
    GQueue early; /* of GBytes */
    size_t early_bytes;
    int fd;
    Watch *watch;
    int64_t used_us;
} Flow;

static void flow_free(void *data)
{
    Flow *flow = data;
    g_clear_pointer(&flow->dial, dial_free);
    g_queue_clear_full(&flow->early, (GDestroyNotify)g_bytes_unref);
    watch_free(flow->watch);
    fd_clear(&flow->fd);
    flow->gateway->hub->flow_count--;
    g_free(flow);
}

GHashTable *udp_flows_new(void)
{
    return g_hash_table_new_full(tuple_hash, tuple_equal, NULL, flow_free);
}

static void flow_remove(Flow *flow)
{
    g_hash_table_remove(flow->gateway->udp_flows, &flow->tuple);
}

static void flow_refuse(const Flow *flow)
{
    const Packet datagram = {.kind = PACKET_UDP, .tuple = flow->tuple};
    packet_write_refusal(&flow->gateway->to_guest, &datagram);
}

static void flow_watch(void *tuple, void *value, void *data)
{
    Flow *flow = value;
    bool reads = flow->fd >= 0 && !wire_is_congested(flow->gateway->wire);
    watch_set_fd(flow->watch, flow->fd, reads ? G_IO_IN : 0);
}

static void flow_send(Flow *flow, const void *data, size_t size)
{
    flow->used_us = g_get_monotonic_time();
    if (flow->fd >= 0) {
        if (send(flow->fd, data, size, 0) < 0 && errno == ECONNREFUSED)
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
    else if (size >= 0 && size <= PACKET_DATAGRAM_LIMIT)
        packet_write_udp(&flow->gateway->to_guest, &flow->tuple, bytes, size);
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

static void on_dialled(int fd, void *data)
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
static bool udp_make_room(Gateway *gateway)
{
    if (g_hash_table_size(gateway->udp_flows) < FLOW_LIMIT && hub_has_room(gateway->hub))
        return true;
    Flow *idlest = NULL;
    g_hash_table_foreach(gateway->udp_flows, flow_keep_idlest, &idlest);
    if (idlest)
        flow_remove(idlest);
    return idlest != NULL;
}

static Flow *flow_open(Gateway *gateway, const Tuple *tuple)
{
    Flow *flow = g_new(Flow, 1);
    *flow = (Flow){.gateway = gateway, .tuple = *tuple, .fd = -1};
    flow->watch = watch_new(gateway->hub->context, on_ready, flow);
    flow->dial = dial_new(gateway, SOCK_DGRAM, tuple, on_dialled, flow);
    bool admitted = flow->dial && udp_make_room(gateway);
    gateway->hub->flow_count++;
    if (admitted)
        g_hash_table_insert(gateway->udp_flows, &flow->tuple, flow);
    else
        g_clear_pointer(&flow, flow_free);
    return flow;
}

void udp_flows_input(Gateway *gateway, const Packet *datagram)
{
    Flow *flow = g_hash_table_lookup(gateway->udp_flows, &datagram->tuple);
    if (!flow)
        flow = flow_open(gateway, &datagram->tuple);
    if (flow)
        flow_send(flow, datagram->data, datagram->size);
    else
        packet_write_refusal(&gateway->to_guest, datagram);
}

static gboolean flow_review(void *tuple, void *value, void *data)
{
    Flow *flow = value;
    if (dial_review(flow->dial))
        return false;
    flow_refuse(flow);
    return true;
}

void udp_flows_review(Gateway *gateway)
{
    g_hash_table_foreach_remove(gateway->udp_flows, flow_review, NULL);
}

void udp_flows_resume(Gateway *gateway)
{
    g_hash_table_foreach(gateway->udp_flows, flow_watch, NULL);
}
