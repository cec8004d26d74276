#include "engine/network/gateway/dial.h"

#include <ifaddrs.h>
#include <netinet/tcp.h>

#include "cow-store/base/scope.h"
#include "engine/network/forward/private-port.h"
#include "engine/network/gateway/watch.h"

enum {
    /* For an address that has another after it. The last one gets as long as the kernel gives. */
    PATIENCE_MS = 3000
};

struct Dial {
    Gateway *gateway;
    int type;
    char *name;
    Target target;
    Resolution candidates;
    size_t tried;
    int fd; /* while it connects */
    Watch *watch;
    DialFunc done;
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

/* Listing the interfaces is slow, so a flood of packets that are denied anyway is spared it. */
static void dial_aim(Dial *dial, const Address *address)
{
    dial->target.address = address;
    dial->target.is_own = false;
    if (!address_find_closed_range(address) &&
        policy_judge_connection(dial->gateway->policy, &dial->target).allowed)
        dial->target.is_own = address_is_own(address);
}

/* Such a port lets in the engine's own user, which is who a guest's connections come from. */
static bool dial_leads_to_private_port(const Dial *dial)
{
    const Address loopback = address_from_v4(INADDR_LOOPBACK);
    return dial->type == SOCK_STREAM && dial->target.address &&
           IN6_ARE_ADDR_EQUAL(dial->target.address, &loopback) &&
           port_is_private(dial->target.port);
}

static Verdict dial_judge(const Dial *dial)
{
    if (dial_leads_to_private_port(dial))
        return (Verdict){0};
    return policy_judge_connection(dial->gateway->policy, &dial->target);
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

static void dial_note(const Dial *dial, const Verdict *verdict)
{
    target_note(&dial->target, dial->gateway->trail, type_get_protocol(dial->type), verdict);
}

void dial_note_impossible(Gateway *gateway, const char *protocol, const Tuple *tuple)
{
    const Name *name = names_find_address(gateway->names, tuple->address);
    const Address address = address_from_v4(tuple->address);
    const Target target = {
        .name = name ? name->text : NULL, .address = name ? NULL : &address, .port = tuple->port};
    target_note(&target, gateway->trail, protocol, &(Verdict){0});
}

bool dial_review(Dial *dial)
{
    Verdict verdict = dial_judge(dial);
    if (!verdict.allowed)
        dial_note(dial, &verdict);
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

static void dial_try_next(Dial *dial)
{
    while (dial->fd < 0 && dial->tried < dial->candidates.count) {
        dial_aim(dial, &dial->candidates.addresses[dial->tried++]);
        Verdict verdict = dial_judge(dial);
        dial_note(dial, &verdict);
        if (verdict.allowed)
            dial->fd = target_connect(&dial->target, dial->type);
        else if (dial_leads_to_private_port(dial))
            break;
    }
    if (dial->fd < 0) {
        dial->done(-1, dial->data);
        return;
    }
    watch_set_fd(dial->watch, dial->fd, G_IO_OUT);
    watch_set_timer(dial->watch, dial->tried < dial->candidates.count ? PATIENCE_MS : -1);
}

static void on_resolved(const Resolution *resolution, void *data)
{
    Dial *dial = data;
    dial->candidates = *resolution;
    if (resolution->count == 0) {
        Verdict verdict = dial_judge(dial);
        dial_note(dial, &verdict);
    }
    dial_try_next(dial);
}

static void on_ready(GIOCondition ready, void *data)
{
    Dial *dial = data;
    watch_set_fd(dial->watch, -1, 0);
    watch_set_timer(dial->watch, -1);

    /* It is judged once more, since a forward may have opened on that port in the meantime. */
    if (ready && socket_did_connect(dial->fd) && dial_review(dial)) {
        dial->done(g_steal_fd(&dial->fd), dial->data);
    } else if (dial->candidates.count == 0) {
        resolver_ask(dial->gateway->resolver, dial->name, on_resolved, dial);
    } else {
        fd_clear(&dial->fd);
        dial_try_next(dial);
    }
}

static bool is_on_guest_network(uint32_t address)
{
    return address >> 8 == GUEST_V4 >> 8;
}

Dial *dial_new(Gateway *gateway, int type, const Tuple *tuple, DialFunc done, void *data)
{
    const Name *name = names_find_address(gateway->names, tuple->address);
    if (!name && (names_range_contains(tuple->address) || is_on_guest_network(tuple->address))) {
        dial_note_impossible(gateway, type_get_protocol(type), tuple);
        return NULL;
    }
    Dial *dial = g_new(Dial, 1);
    *dial = (Dial){.gateway = gateway, .type = type, .fd = -1, .done = done, .data = data};
    dial->watch = watch_new(gateway->hub->context, on_ready, dial);
    dial->target.port = tuple->port;
    if (name) {
        dial->target.name = dial->name = g_strdup(name->text);
    } else {
        dial->candidates = (Resolution){DNS_FOUND, 1, {address_from_v4(tuple->address)}};
        dial_aim(dial, &dial->candidates.addresses[0]);
    }

    if (dial_review(dial))
        watch_set_timer(dial->watch, 0);
    else
        g_clear_pointer(&dial, dial_free);
    return dial;
}

void dial_free(Dial *dial)
{
    resolver_forget(dial->gateway->resolver, dial);
    watch_free(dial->watch);
    fd_clear(&dial->fd);
    g_free(dial->name);
    g_free(dial);
}

const Target *dial_get_target(const Dial *dial)
{
    return &dial->target;
}
