/* A guest's SYN is held until the real server has answered ours, so that a refusal reaches the
 * guest as a refusal. The flow then gets a Stack, which speaks TCP to the guest.
 *
 * A connection is *stale* if it is gone here while the guest may still think it open: after a
 * restore, a restart of the engine or a change of policy. A guest accepts a reset only at the exact
 * sequence number that it expects, which a new engine cannot know. But a SYN on an open connection
 * makes the guest send that number in an ACK (RFC 5961), and any stray ACK is answered here with a
 * matching reset. So each stale connection is sent a SYN now and then, until the guest itself
 * replies with a reset. This works wherever in the exchange a snapshot falls. */
#include "engine/network/gateway/tcp.h"

#include <netinet/tcp.h>

#include "cow-store/base/scope.h"
#include "engine/network/formats/state.h"
#include "engine/network/gateway/connector.h"
#include "engine/network/gateway/stack.h"
#include "engine/network/gateway/watch.h"
#include "engine/network/secrets/interceptor.h"

enum {
    FLOW_LIMIT = 1024,
    STALE_LIMIT = 4096,
    FIRST_PROBE_DELAY_MS = 100,
    LAST_PROBE_DELAY_MS = 60 * 1000, /* after which a silent guest is given up on */
};

struct TcpFlows {
    GatewayContext *context;
    NameServer *name_server;
    GHashTable *by_tuple; /* of Flow */
    GHashTable *stale;    /* a set of Tuple */
    Watch *probe_timer;
    int probe_delay_ms;
};

typedef struct {
    TcpFlows *flows;
    GatewayContext *context;
    Packet syn;
    Connector *connector; /* NULL for the name server */
    Stack *stack;         /* NULL while it connects */
    /* What the interceptor was given. */
    GStrv secrets;
    GStrv secrets_without_tls;
    SharedEnd *shared_end;
} Flow;

/* Stale connections */

static void probe_send(void *tuple, void *value, void *data)
{
    const TcpFlows *flows = data;
    const Packet probe = {.tuple = *(Tuple *)tuple, .tcp.flags = TH_SYN};
    packet_write_tcp(&flows->context->to_guest, TO_GUEST, &probe);
}

static void on_probe_due(GIOCondition ready, void *data)
{
    TcpFlows *flows = data;
    g_hash_table_foreach(flows->stale, probe_send, flows);
    flows->probe_delay_ms *= 2;
    if (flows->probe_delay_ms <= LAST_PROBE_DELAY_MS)
        watch_set_timer(flows->probe_timer, flows->probe_delay_ms);
    else
        g_hash_table_remove_all(flows->stale);
}

void tcp_flows_add_stale(TcpFlows *flows, const Tuple *tuple)
{
    if (g_hash_table_size(flows->stale) == STALE_LIMIT)
        g_hash_table_remove_all(flows->stale); /* each has had at least one probe */
    Tuple *copy = g_memdup2(tuple, sizeof *tuple);
    g_hash_table_add(flows->stale, copy);
    probe_send(copy, NULL, flows);
    flows->probe_delay_ms = FIRST_PROBE_DELAY_MS;
    watch_set_timer(flows->probe_timer, flows->probe_delay_ms);
}

/* The guest has shown that it has no such connection. */
static void stale_remove(TcpFlows *flows, const Tuple *tuple)
{
    if (g_hash_table_remove(flows->stale, tuple) && g_hash_table_size(flows->stale) == 0)
        watch_set_timer(flows->probe_timer, -1);
}

/* Flows */

static void flow_free(void *data)
{
    Flow *flow = data;
    g_clear_pointer(&flow->stack, stack_free);
    g_clear_pointer(&flow->connector, connector_free);
    g_strfreev(flow->secrets);
    g_strfreev(flow->secrets_without_tls);
    if (flow->shared_end)
        g_atomic_rc_box_release((void *)flow->shared_end);
    network_thread_count_flows(flow->context->thread, -1);
    g_free(flow);
}

TcpFlows *tcp_flows_new(GatewayContext *context, NameServer *name_server)
{
    TcpFlows *flows = g_new(TcpFlows, 1);
    *flows = (TcpFlows){
        .context = context,
        .name_server = name_server,
        .by_tuple = g_hash_table_new_full(tuple_hash, tuple_equal, NULL, flow_free),
        .stale = g_hash_table_new_full(tuple_hash, tuple_equal, g_free, NULL),
        .probe_timer = watch_new(context->loop, on_probe_due, flows),
    };
    return flows;
}

void tcp_flows_free(TcpFlows *flows)
{
    watch_free(flows->probe_timer);
    g_hash_table_unref(flows->stale);
    g_hash_table_unref(flows->by_tuple);
    g_free(flows);
}

static void flow_reset_guest(Flow *flow)
{
    if (flow->stack)
        tcp_flows_add_stale(flow->flows, &flow->syn.tuple);
    else
        packet_write_refusal(&flow->context->to_guest, &flow->syn);
}

static void flow_end(bool broke, void *data)
{
    Flow *flow = data;
    if (broke)
        flow_reset_guest(flow);
    g_hash_table_remove(flow->flows->by_tuple, &flow->syn.tuple);
}

/* Takes over `fd`. With -1, the guest is refused. */
static void flow_join(Flow *flow, int fd)
{
    if (fd < 0) {
        flow_end(true, flow);
        return;
    }
    /* The SYN-ACK only waits in the NIC's queue, so the journal is written before the guest sees
     * it. */
    flow->stack = stack_new(flow->context, &flow->syn, fd, flow->shared_end, flow_end, flow);
    g_autoptr(GByteArray) record = g_byte_array_new();
    state_add_connection(record, &flow->syn.tuple);
    journal_add(flow->context->journal, record);
}

static bool pair_open(int ends[2])
{
    return socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0;
}

/* Takes over `server_fd`, and returns the socket that the guest is to talk to instead. */
static int flow_intercept(Flow *flow, int server_fd)
{
    int ends[2];
    if (!pair_open(ends)) {
        close(server_fd);
        return -1;
    }
    const Target *target = connector_get_target(flow->connector);
    const Upstream *proxy = connector_get_plain_proxy(flow->connector);
    g_autofree char *address = target->name ? NULL : address_format(target->address);
    const Interception interception = {
        .guest_fd = ends[1],
        .server_fd = server_fd,
        .host = target->name ? target->name : address,
        .port = target->port,
        .secret_names = (const char *const *)flow->secrets,
        .names_without_tls = (const char *const *)flow->secrets_without_tls,
        .uses_plain_proxy = proxy != NULL,
        .proxy_credentials = proxy ? proxy->credentials : NULL,
        .trail = flow->context->trail,
    };
    flow->shared_end =
        interceptor_serve(network_thread_vault(flow->context->thread), &interception);
    return ends[0];
}

static void on_connected(int fd, void *data)
{
    Flow *flow = data;
    const Target *target = connector_get_target(flow->connector);
    if (fd >= 0) {
        flow->secrets = policy_find_secrets(flow->context->policy, target);
        flow->secrets_without_tls = policy_find_secrets_without_tls(flow->context->policy, target);
    }
    bool intercepts = fd >= 0 && (flow->secrets[0] || connector_get_plain_proxy(flow->connector));
    flow_join(flow, intercepts ? flow_intercept(flow, fd) : fd);
}

static void flow_open(TcpFlows *flows, const Packet *syn)
{
    GatewayContext *context = flows->context;
    if (g_hash_table_size(flows->by_tuple) == FLOW_LIMIT ||
        !network_thread_has_room(context->thread)) {
        connector_note_forbidden(context, IPPROTO_TCP, &syn->tuple);
        packet_write_refusal(&context->to_guest, syn);
        return;
    }
    Flow *flow = g_new0(Flow, 1);
    flow->flows = flows;
    flow->context = context;
    flow->syn = (Packet){.kind = PACKET_TCP, .tuple = syn->tuple, .tcp = syn->tcp};
    g_hash_table_insert(flows->by_tuple, &flow->syn.tuple, flow);
    network_thread_count_flows(context->thread, 1);

    int ends[2];
    if (!name_server_is_at(&syn->tuple)) {
        flow->connector = connector_new(context, IPPROTO_TCP, &syn->tuple, on_connected, flow);
        if (!flow->connector)
            flow_end(true, flow);
    } else if (pair_open(ends)) {
        name_server_serve(flows->name_server, ends[1]);
        flow_join(flow, ends[0]);
    } else {
        flow_end(true, flow);
    }
}

void tcp_flows_input(TcpFlows *flows, const Packet *segment)
{
    Flow *flow = g_hash_table_lookup(flows->by_tuple, &segment->tuple);
    uint8_t flags = segment->tcp.flags;
    if (flags == TH_SYN && flow && flow->syn.tcp.sequence == segment->tcp.sequence)
        return;

    if (flags & TH_RST && flow && flow->shared_end)
        *flow->shared_end = CONNECTION_END_RESET;
    if (flags == TH_SYN || flags & TH_RST) {
        g_hash_table_remove(flows->by_tuple, &segment->tuple);
        stale_remove(flows, &segment->tuple);
        if (flags == TH_SYN)
            flow_open(flows, segment);
    } else if (flow && flow->stack && !(flags & TH_SYN)) {
        stack_input(flow->stack, segment);
    } else {
        packet_write_refusal(&flows->context->to_guest, segment);
    }
}

static bool flow_has_its_secrets(const Flow *flow)
{
    if (!flow->secrets)
        return true;
    const Target *target = connector_get_target(flow->connector);
    g_auto(GStrv) bound = policy_find_secrets(flow->context->policy, target);
    g_auto(GStrv) without_tls = policy_find_secrets_without_tls(flow->context->policy, target);
    return g_strv_equal((const char *const *)bound, (const char *const *)flow->secrets) &&
           g_strv_equal((const char *const *)without_tls,
                        (const char *const *)flow->secrets_without_tls);
}

static gboolean flow_review(void *tuple, void *value, void *data)
{
    Flow *flow = value;
    if (!flow->connector || (connector_review(flow->connector) && flow_has_its_secrets(flow)))
        return false;
    flow_reset_guest(flow);
    return true;
}

void tcp_flows_review(TcpFlows *flows)
{
    g_hash_table_foreach_remove(flows->by_tuple, flow_review, NULL);
}

static void flow_resume(void *tuple, void *value, void *data)
{
    Flow *flow = value;
    if (flow->stack)
        stack_resume(flow->stack);
}

void tcp_flows_resume(TcpFlows *flows)
{
    g_hash_table_foreach(flows->by_tuple, flow_resume, NULL);
}

static void stale_save(void *tuple, void *value, void *state)
{
    state_add_connection(state, tuple);
}

/* A flow that is still connecting is left out: the guest will send its SYN again. */
static void flow_save(void *tuple, void *value, void *state)
{
    const Flow *flow = value;
    if (flow->stack)
        state_add_connection(state, tuple);
}

void tcp_flows_save(TcpFlows *flows, GByteArray *state)
{
    g_hash_table_foreach(flows->stale, stale_save, state);
    g_hash_table_foreach(flows->by_tuple, flow_save, state);
}
