#include "engine/network/gateway/connector.h"

#include <ifaddrs.h>

#include "cow-store/base/scope.h"
#include "engine/network/forward/forward.h"
#include "engine/network/gateway/host-socket.h"
#include "engine/network/gateway/tunnel.h"
#include "engine/network/gateway/watch.h"

struct Connector {
    GatewayContext *context;
    int protocol;
    char *name;
    Target target;
    Resolution candidates;
    size_t tried;
    int fd; /* while it connects */
    Watch *watch;
    const Upstream *proxy; /* NULL for a direct connection */
    Tunnel *tunnel;
    bool uses_plain_proxy;
    ConnectorFunc done;
    void *data;
};

static bool address_is_own(const Address *address)
{
    struct ifaddrs *entries;
    if (getifaddrs(&entries) < 0)
        return true;
    bool found = false;
    for (const struct ifaddrs *entry = entries; entry && !found; entry = entry->ifa_next) {
        Address own;
        found = entry->ifa_addr && address_from_socket(entry->ifa_addr, &own) &&
                IN6_ARE_ADDR_EQUAL(&own, address);
    }
    freeifaddrs(entries);
    return found;
}

/* Listing the interfaces is slow, so skip it for an address that is denied anyway. */
static void connector_set_address(Connector *connector, const Address *address)
{
    connector->target.address = address;
    connector->target.is_own = false;
    if (!address_find_closed_range(address) &&
        policy_judge_connection(connector->context->policy, &connector->target).allowed)
        connector->target.is_own = address_is_own(address);
}

/* A private port accepts the engine's own user, and a guest's connections come from that user. */
static bool connector_leads_to_private_port(const Connector *connector)
{
    const Address loopback = address_from_v4(INADDR_LOOPBACK);
    return connector->protocol == IPPROTO_TCP && connector->target.address &&
           IN6_ARE_ADDR_EQUAL(connector->target.address, &loopback) &&
           port_is_private(connector->target.port);
}

static Verdict connector_judge(const Connector *connector)
{
    if (connector_leads_to_private_port(connector))
        return (Verdict){0};
    return policy_judge_connection(connector->context->policy, &connector->target);
}

static void target_note(const Target *target, Trail *trail, int protocol, const Verdict *verdict,
                        const char *error)
{
    static const char *const protocols[] = {
        [IPPROTO_ICMP] = "icmp", [IPPROTO_TCP] = "tcp", [IPPROTO_UDP] = "udp"};
    g_autofree char *address = target->address ? address_format(target->address) : NULL;
    const ConnectionNote note = {
        .protocol = protocols[protocol],
        .name = target->name,
        .address = address,
        .port = target->port,
        .allowed = verdict->allowed,
        .rule = verdict->rule[0] ? verdict->rule : NULL,
        .error = error,
    };
    trail_note_connection(trail, &note);
}

static void connector_note(const Connector *connector, const Verdict *verdict)
{
    target_note(&connector->target, connector->context->trail, connector->protocol, verdict, NULL);
}

/* For a failure whose cause is on the host, where the guest cannot see it. */
static void connector_note_error(const Connector *connector, const char *error)
{
    Verdict verdict = connector_judge(connector);
    target_note(&connector->target, connector->context->trail, connector->protocol, &verdict,
                error);
}

void connector_note_forbidden(GatewayContext *context, int protocol, const Tuple *tuple)
{
    const Name *name = names_find_address(context->names, tuple->address);
    const Address address = address_from_v4(tuple->address);
    const Target target = {
        .name = name ? name->text : NULL, .address = name ? NULL : &address, .port = tuple->port};
    target_note(&target, context->trail, protocol, &(Verdict){0}, NULL);
}

bool connector_review(Connector *connector)
{
    Verdict verdict = connector_judge(connector);
    if (!verdict.allowed)
        connector_note(connector, &verdict);
    return verdict.allowed;
}

static void connector_try_next(Connector *connector)
{
    while (connector->fd < 0 && connector->tried < connector->candidates.count) {
        connector_set_address(connector, &connector->candidates.addresses[connector->tried++]);
        const Target *target = &connector->target;
        Verdict verdict = connector_judge(connector);
        connector_note(connector, &verdict);
        if (connector_leads_to_private_port(connector))
            break;
        if (!verdict.allowed)
            continue;
        connector->fd = host_socket_connect(connector->protocol, target->address, target->port);
        if (connector->fd < 0 && errno == EACCES && connector->protocol == IPPROTO_ICMP)
            connector_note_error(connector, "the host does not let the engine send pings; add its "
                                            "group to the sysctl net.ipv4.ping_group_range");
    }
    if (connector->fd < 0) {
        connector->done(-1, connector->data);
        return;
    }
    bool is_last = connector->tried == connector->candidates.count;
    watch_set_fd(connector->watch, connector->fd, G_IO_OUT);
    watch_set_timer(connector->watch, is_last ? -1 : HOST_SOCKET_CONNECT_TIMEOUT_MS);
}

static void on_tunnel_done(const TunnelResult *result, void *data)
{
    Connector *connector = data;
    connector->uses_plain_proxy = result->uses_plain_proxy;
    if (result->error)
        connector_note_error(connector, result->error);
    connector->done(result->fd, connector->data);
}

/* The proxy is given the name, and may choose any of its addresses. So all must be allowed. */
static void connector_try_proxy(Connector *connector)
{
    const Target *target = &connector->target;
    connector->target.proxy_resolves = connector->candidates.count == 0;
    Verdict verdict = connector_judge(connector);
    for (size_t i = connector->candidates.count; verdict.allowed && i-- > 0;) {
        connector_set_address(connector, &connector->candidates.addresses[i]);
        verdict = connector_judge(connector);
    }
    connector_note(connector, &verdict);
    if (!verdict.allowed) {
        connector->done(-1, connector->data);
        return;
    }
    g_autofree char *host = target->name ? g_strdup(target->name) : address_format(target->address);
    connector->tunnel = tunnel_new(connector->context, connector->proxy, host, target->port,
                                   on_tunnel_done, connector);
}

static void connector_choose_route(Connector *connector)
{
    const Upstreams *upstreams = network_thread_upstreams(connector->context->thread);
    const Resolution *candidates = &connector->candidates;
    if (connector->protocol == IPPROTO_TCP && candidates->outcome == DNS_FOUND &&
        upstreams_choose(upstreams, &connector->target)) {
        if (candidates->count > 0)
            connector_set_address(connector, &candidates->addresses[0]);
        connector->proxy = upstreams_choose(upstreams, &connector->target);
    }
    if (connector->proxy) {
        connector_try_proxy(connector);
        return;
    }
    if (candidates->count == 0)
        connector_note_error(connector, "the host cannot resolve the name");
    connector_try_next(connector);
}

static void on_resolved(const Resolution *resolution, void *data)
{
    Connector *connector = data;
    connector->candidates = *resolution;
    connector_choose_route(connector);
}

static void on_ready(GIOCondition ready, void *data)
{
    Connector *connector = data;
    watch_set_fd(connector->watch, -1, 0);
    watch_set_timer(connector->watch, -1);

    /* It is judged once more, since a forward may have opened on that port in the meantime. */
    if (ready && host_socket_get_failure(connector->fd) == 0 && connector_review(connector)) {
        connector->done(g_steal_fd(&connector->fd), connector->data);
    } else if (connector->fd >= 0) {
        fd_clear(&connector->fd);
        connector_try_next(connector);
    } else if (connector->name) {
        resolver_ask(connector->context->resolver, connector->name, DNS_TYPE_ADDRESS, on_resolved,
                     connector);
    } else {
        connector_choose_route(connector);
    }
}

bool connector_can_reach(uint32_t address)
{
    return !names_range_contains(address) && address >> 8 != GUEST_V4 >> 8;
}

Connector *connector_new(GatewayContext *context, int protocol, const Tuple *tuple,
                         ConnectorFunc done, void *data)
{
    const Name *name = names_find_address(context->names, tuple->address);
    if (!name && !connector_can_reach(tuple->address)) {
        connector_note_forbidden(context, protocol, tuple);
        return NULL;
    }
    Connector *connector = g_new(Connector, 1);
    *connector =
        (Connector){.context = context, .protocol = protocol, .fd = -1, .done = done, .data = data};
    connector->watch = watch_new(context->loop, on_ready, connector);
    connector->target.port = tuple->port;
    if (name) {
        connector->target.name = connector->name = g_strdup(name->text);
    } else {
        connector->candidates = (Resolution){
            .outcome = DNS_FOUND, .count = 1, .addresses = {address_from_v4(tuple->address)}};
        connector_set_address(connector, &connector->candidates.addresses[0]);
    }

    if (connector_review(connector))
        watch_set_timer(connector->watch, 0);
    else
        g_clear_pointer(&connector, connector_free);
    return connector;
}

void connector_free(Connector *connector)
{
    resolver_forget(connector->context->resolver, connector);
    g_clear_pointer(&connector->tunnel, tunnel_free);
    watch_free(connector->watch);
    fd_clear(&connector->fd);
    g_free(connector->name);
    g_free(connector);
}

const Target *connector_get_target(const Connector *connector)
{
    return &connector->target;
}

const Upstream *connector_get_plain_proxy(const Connector *connector)
{
    return connector->uses_plain_proxy ? connector->proxy : NULL;
}
