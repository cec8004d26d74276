#include "engine/network/gateway/connector.h"

#include <ifaddrs.h>
#include <netinet/tcp.h>

#include "cow-store/base/scope.h"
#include "engine/network/forward/forward.h"
#include "engine/network/gateway/watch.h"

enum {
    /* For an address that has another after it. The last one gets as long as the kernel gives. */
    CONNECT_TIMEOUT_MS = 3000
};

struct Connector {
    GatewayContext *context;
    int type;
    char *name;
    Target target;
    Resolution candidates;
    size_t tried;
    int fd; /* while it connects */
    Watch *watch;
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
    return connector->type == SOCK_STREAM && connector->target.address &&
           IN6_ARE_ADDR_EQUAL(connector->target.address, &loopback) &&
           port_is_private(connector->target.port);
}

static Verdict connector_judge(const Connector *connector)
{
    if (connector_leads_to_private_port(connector))
        return (Verdict){0};
    return policy_judge_connection(connector->context->policy, &connector->target);
}

static void target_note(const Target *target, Trail *trail, const char *protocol,
                        const Verdict *verdict)
{
    g_autofree char *address = target->address ? address_format(target->address) : NULL;
    const ConnectionNote note = {
        .protocol = protocol,
        .name = target->name,
        .address = address,
        .port = target->port,
        .allowed = verdict->allowed,
        .rule = verdict->rule[0] ? verdict->rule : NULL,
    };
    trail_note_connection(trail, &note);
}

static const char *type_get_protocol(int type)
{
    return type == SOCK_STREAM ? "tcp" : "udp";
}

static void connector_note(const Connector *connector, const Verdict *verdict)
{
    target_note(&connector->target, connector->context->trail, type_get_protocol(connector->type),
                verdict);
}

void connector_note_forbidden(GatewayContext *context, const char *protocol, const Tuple *tuple)
{
    const Name *name = names_find_address(context->names, tuple->address);
    const Address address = address_from_v4(tuple->address);
    const Target target = {
        .name = name ? name->text : NULL, .address = name ? NULL : &address, .port = tuple->port};
    target_note(&target, context->trail, protocol, &(Verdict){0});
}

bool connector_review(Connector *connector)
{
    Verdict verdict = connector_judge(connector);
    if (!verdict.allowed)
        connector_note(connector, &verdict);
    return verdict.allowed;
}

static int target_connect(const Target *target, int type)
{
    struct sockaddr_storage address;
    socklen_t size = address_to_socket(target->address, target->port, &address);
    auto_fd int fd = socket(address.ss_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || (connect(fd, (struct sockaddr *)&address, size) < 0 && errno != EINPROGRESS))
        return -1;
    if (type == SOCK_STREAM) {
        const int on = 1;
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    }
    return g_steal_fd(&fd);
}

static bool socket_did_connect(int fd)
{
    int failure = 0;
    socklen_t size = sizeof failure;
    return getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &size) == 0 && failure == 0;
}

static void connector_try_next(Connector *connector)
{
    while (connector->fd < 0 && connector->tried < connector->candidates.count) {
        connector_set_address(connector, &connector->candidates.addresses[connector->tried++]);
        Verdict verdict = connector_judge(connector);
        connector_note(connector, &verdict);
        if (verdict.allowed)
            connector->fd = target_connect(&connector->target, connector->type);
        else if (connector_leads_to_private_port(connector))
            break;
    }
    if (connector->fd < 0) {
        connector->done(-1, connector->data);
        return;
    }
    watch_set_fd(connector->watch, connector->fd, G_IO_OUT);
    watch_set_timer(connector->watch,
                    connector->tried < connector->candidates.count ? CONNECT_TIMEOUT_MS : -1);
}

static void on_resolved(const Resolution *resolution, void *data)
{
    Connector *connector = data;
    connector->candidates = *resolution;
    if (resolution->count == 0) {
        Verdict verdict = connector_judge(connector);
        connector_note(connector, &verdict);
    }
    connector_try_next(connector);
}

static void on_ready(GIOCondition ready, void *data)
{
    Connector *connector = data;
    watch_set_fd(connector->watch, -1, 0);
    watch_set_timer(connector->watch, -1);

    /* It is judged once more, since a forward may have opened on that port in the meantime. */
    if (ready && socket_did_connect(connector->fd) && connector_review(connector)) {
        connector->done(g_steal_fd(&connector->fd), connector->data);
    } else if (connector->candidates.count == 0) {
        resolver_ask(connector->context->resolver, connector->name, on_resolved, connector);
    } else {
        fd_clear(&connector->fd);
        connector_try_next(connector);
    }
}

static bool is_on_guest_network(uint32_t address)
{
    return address >> 8 == GUEST_V4 >> 8;
}

Connector *connector_new(GatewayContext *context, int type, const Tuple *tuple, ConnectorFunc done,
                         void *data)
{
    const Name *name = names_find_address(context->names, tuple->address);
    if (!name && (names_range_contains(tuple->address) || is_on_guest_network(tuple->address))) {
        connector_note_forbidden(context, type_get_protocol(type), tuple);
        return NULL;
    }
    Connector *connector = g_new(Connector, 1);
    *connector =
        (Connector){.context = context, .type = type, .fd = -1, .done = done, .data = data};
    connector->watch = watch_new(context->loop, on_ready, connector);
    connector->target.port = tuple->port;
    if (name) {
        connector->target.name = connector->name = g_strdup(name->text);
    } else {
        connector->candidates = (Resolution){DNS_FOUND, 1, {address_from_v4(tuple->address)}};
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
    watch_free(connector->watch);
    fd_clear(&connector->fd);
    g_free(connector->name);
    g_free(connector);
}

const Target *connector_get_target(const Connector *connector)
{
    return &connector->target;
}
