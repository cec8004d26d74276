/* A guest's SYN is held until the server has answered ours, so a refusal looks like one. */
#include "engine/network/gateway/tcp.h"

#include <netinet/tcp.h>

#include "cow-store/base/scope.h"
#include "engine/network/formats/state.h"
#include "engine/network/gateway/dial.h"
#include "engine/network/gateway/name-server.h"
#include "engine/network/gateway/stack.h"
#include "engine/network/secrets/interceptor.h"

enum {
    FLOW_LIMIT = 1024
};

typedef struct {
    Gateway *gateway;
    Packet syn;
    Dial *dial;   /* NULL for the name server */
    Stack *stack; /* NULL while it dials */
    /* What the interceptor was given, and shares. */
    GStrv secrets;
    GStrv secrets_without_tls;
    SharedEnding *ending;
} Flow;

static void flow_free(void *data)
{
    Flow *flow = data;
    g_clear_pointer(&flow->stack, stack_free);
    g_clear_pointer(&flow->dial, dial_free);
    g_strfreev(flow->secrets);
    g_strfreev(flow->secrets_without_tls);
    if (flow->ending)
        g_atomic_rc_box_release((void *)flow->ending);
    flow->gateway->hub->flow_count--;
    g_free(flow);
}

GHashTable *tcp_flows_new(void)
{
    return g_hash_table_new_full(tuple_hash, tuple_equal, NULL, flow_free);
}

static void flow_reset_guest(Flow *flow)
{
    if (flow->stack)
        cuts_add(flow->gateway->cuts, &flow->syn.tuple);
    else
        packet_write_refusal(&flow->gateway->to_guest, &flow->syn);
}

static void flow_end(bool broke, void *data)
{
    Flow *flow = data;
    if (broke)
        flow_reset_guest(flow);
    g_hash_table_remove(flow->gateway->tcp_flows, &flow->syn.tuple);
}

/* Takes over `fd`. With -1, the guest is refused. */
static void flow_join(Flow *flow, int fd)
{
    if (fd < 0) {
        flow_end(true, flow);
        return;
    }
    /* The SYN-ACK only waits in the wire's queue, so the journal is in time. */
    flow->stack = stack_new(flow->gateway, &flow->syn, fd, flow->ending, flow_end, flow);
    g_autoptr(GByteArray) record = g_byte_array_new();
    state_add_connection(record, &flow->syn.tuple);
    journal_add(flow->gateway->journal, record);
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
    const Target *target = dial_get_target(flow->dial);
    g_autofree char *address = address_format(target->address);
    const Interception interception = {
        .guest_fd = ends[1],
        .server_fd = server_fd,
        .host = target->name ? target->name : address,
        .port = target->port,
        .secret_names = (const char *const *)flow->secrets,
        .names_without_tls = (const char *const *)flow->secrets_without_tls,
        .trail = flow->gateway->trail,
    };
    flow->ending = interceptor_serve(flow->gateway->hub->vault, &interception);
    return ends[0];
}

static void on_dialled(int fd, void *data)
{
    Flow *flow = data;
    const Target *target = dial_get_target(flow->dial);
    if (fd >= 0) {
        flow->secrets = policy_find_secrets(flow->gateway->policy, target);
        flow->secrets_without_tls = policy_find_secrets_without_tls(flow->gateway->policy, target);
    }
    flow_join(flow, fd >= 0 && flow->secrets[0] ? flow_intercept(flow, fd) : fd);
}

static void flow_open(Gateway *gateway, const Packet *syn)
{
    if (g_hash_table_size(gateway->tcp_flows) == FLOW_LIMIT || !hub_has_room(gateway->hub)) {
        dial_note_impossible(gateway, "tcp", &syn->tuple);
        packet_write_refusal(&gateway->to_guest, syn);
        return;
    }
    Flow *flow = g_new0(Flow, 1);
    flow->gateway = gateway;
    flow->syn = (Packet){.kind = PACKET_TCP, .tuple = syn->tuple, .tcp = syn->tcp};
    g_hash_table_insert(gateway->tcp_flows, &flow->syn.tuple, flow);
    gateway->hub->flow_count++;

    int ends[2];
    if (!name_server_is_at(&syn->tuple)) {
        flow->dial = dial_new(gateway, SOCK_STREAM, &syn->tuple, on_dialled, flow);
        if (!flow->dial)
            flow_end(true, flow);
    } else if (pair_open(ends)) {
        name_server_serve(gateway->name_server, ends[1]);
        flow_join(flow, ends[0]);
    } else {
        flow_end(true, flow);
    }
}

void tcp_flows_input(Gateway *gateway, const Packet *segment)
{
    Flow *flow = g_hash_table_lookup(gateway->tcp_flows, &segment->tuple);
    uint8_t flags = segment->tcp.flags;
    if (flags == TH_SYN && flow && flow->syn.tcp.sequence == segment->tcp.sequence)
        return;

    if (flags & TH_RST && flow && flow->ending)
        *flow->ending = ENDING_RESET;
    if (flags == TH_SYN || flags & TH_RST) {
        g_hash_table_remove(gateway->tcp_flows, &segment->tuple);
        cuts_remove(gateway->cuts, &segment->tuple);
        if (flags == TH_SYN)
            flow_open(gateway, segment);
    } else if (flow && flow->stack && !(flags & TH_SYN)) {
        stack_input(flow->stack, segment);
    } else {
        packet_write_refusal(&gateway->to_guest, segment);
    }
}

static bool flow_has_its_secrets(const Flow *flow)
{
    if (!flow->secrets)
        return true;
    const Target *target = dial_get_target(flow->dial);
    g_auto(GStrv) bound = policy_find_secrets(flow->gateway->policy, target);
    g_auto(GStrv) without_tls = policy_find_secrets_without_tls(flow->gateway->policy, target);
    return g_strv_equal((const char *const *)bound, (const char *const *)flow->secrets) &&
           g_strv_equal((const char *const *)without_tls,
                        (const char *const *)flow->secrets_without_tls);
}

static gboolean flow_review(void *tuple, void *value, void *data)
{
    Flow *flow = value;
    if (!flow->dial || (dial_review(flow->dial) && flow_has_its_secrets(flow)))
        return false;
    flow_reset_guest(flow);
    return true;
}

void tcp_flows_review(Gateway *gateway)
{
    g_hash_table_foreach_remove(gateway->tcp_flows, flow_review, NULL);
}

static void flow_resume(void *tuple, void *value, void *data)
{
    Flow *flow = value;
    if (flow->stack)
        stack_resume(flow->stack);
}

void tcp_flows_resume(Gateway *gateway)
{
    g_hash_table_foreach(gateway->tcp_flows, flow_resume, NULL);
}

/* One that is still dialling is left out: the guest will send its SYN again. */
static void flow_save(void *tuple, void *value, void *state)
{
    const Flow *flow = value;
    if (flow->stack)
        state_add_connection(state, tuple);
}

void tcp_flows_save(Gateway *gateway, GByteArray *state)
{
    g_hash_table_foreach(gateway->tcp_flows, flow_save, state);
}
