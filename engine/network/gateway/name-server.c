#include "engine/network/gateway/name-server.h"

#include "cow-store/base/scope.h"
#include "engine/network/formats/bytes.h"
#include "engine/network/formats/state.h"
#include "engine/network/gateway/connector.h"
#include "engine/network/gateway/watch.h"

enum {
    LENGTH_BYTES = 2
};

struct NameServer {
    GatewayContext *context;
    GQueue clients;
    char *address_asked_for; /* by the last query, if that is what it asked */
};

/* One datagram, or one connection, whose queries are taken one at a time. */
typedef struct {
    NameServer *server;
    GList in_server;
    DnsQuery *query; /* while the host resolves it */
    Tuple tuple;     /* of a datagram */

    Watch *watch; /* NULL for a datagram */
    int fd;
    GByteArray *input;
} Client;

static Client *client_new(NameServer *server, int fd)
{
    Client *client = g_new(Client, 1);
    *client = (Client){.server = server, .in_server.data = client, .fd = fd};
    g_queue_push_tail_link(&server->clients, &client->in_server);
    return client;
}

static void client_free(Client *client)
{
    g_queue_unlink(&client->server->clients, &client->in_server);
    resolver_forget(client->server->context->resolver, client);
    g_clear_pointer(&client->query, dns_query_free);
    g_clear_pointer(&client->watch, watch_free);
    g_clear_pointer(&client->input, g_byte_array_unref);
    fd_clear(&client->fd);
    g_free(client);
}

/* False for a client that has left so many answers unread that the socket is full. */
static bool client_write(Client *client, const void *answer, size_t size)
{
    uint8_t length[LENGTH_BYTES];
    put_be16(length, size);
    struct iovec parts[] = {{length, sizeof length}, {(void *)answer, size}};
    const struct msghdr message = {.msg_iov = parts, .msg_iovlen = G_N_ELEMENTS(parts)};
    return sendmsg(client->fd, &message, MSG_NOSIGNAL) == (ssize_t)(sizeof length + size);
}

/* It may free the client. */
static void client_answer(Client *client, const DnsAnswer *answer)
{
    g_autoptr(DnsQuery) query = g_steal_pointer(&client->query);
    g_autoptr(GBytes) message = dns_query_answer(
        query, answer, client->watch ? DNS_MESSAGE_LIMIT_BYTES : DNS_DATAGRAM_LIMIT_BYTES);
    size_t size;
    const void *bytes = g_bytes_get_data(message, &size);
    if (!client->watch)
        packet_write_udp(&client->server->context->to_guest, &client->tuple, bytes, size);
    if (client->watch && client_write(client, bytes, size))
        watch_set_fd(client->watch, client->fd, G_IO_IN);
    else
        client_free(client);
}

static uint32_t assign_address(GatewayContext *context, const char *text, bool is_public)
{
    const Name *name = names_find(context->names, text, is_public);
    if (!name) {
        name = names_add(context->names, text, is_public);
        g_autoptr(GByteArray) record = g_byte_array_new();
        state_add_name(record, name);
        journal_add(context->journal, record);
    }
    return name->address;
}

/* A name that only the proxy can resolve counts as public. */
static bool resolution_is_public(const Resolution *resolution)
{
    for (size_t i = 0; i < resolution->count; i++)
        if (address_find_closed_range(&resolution->addresses[i]))
            return false;
    return true;
}

static bool is_allowed(const char *name, void *policy)
{
    return policy_judge_lookup(policy, name).allowed;
}

static void on_resolved(const Resolution *resolution, void *data)
{
    Client *client = data;
    GatewayContext *context = client->server->context;
    const char *name = dns_query_get_name(client->query);
    DnsAnswer answer = {
        .outcome = resolution->outcome, .response = resolution->response, .data = context->policy};
    if (resolution->outcome == DNS_FOUND && dns_query_get_type(client->query) == DNS_TYPE_ADDRESS)
        answer.address = assign_address(context, name, resolution_is_public(resolution));
    /* apt asks these of every mirror. It would try each server in vain, and be reported as denied,
     * before it turned to the mirror's own name. */
    if (g_str_has_prefix(name, "_http._tcp.") || g_str_has_prefix(name, "_https._tcp."))
        answer.keeps_service = is_allowed;
    client_answer(client, &answer);
}

/* A reverse look-up is allowed with its address, and a host's services with the host. */
static Verdict query_judge(const Policy *policy, const DnsQuery *query)
{
    uint32_t v4;
    if (dns_query_is_reverse(query, &v4)) {
        const Address address = address_from_v4(v4);
        return connector_can_reach(v4)
                   ? policy_judge_connection(policy, &(Target){.address = &address})
                   : (Verdict){0};
    }
    const char *name = dns_query_get_name(query);
    const char *host = dns_query_get_service_host(query);
    Verdict verdict = policy_judge_lookup(policy, name);
    return !verdict.allowed && host && host_name_is_valid(name) ? policy_judge_lookup(policy, host)
                                                                : verdict;
}

/* The name whose stand-in a reverse look-up asks about, or NULL. */
static const Name *query_find_stand_in(Names *names, const DnsQuery *query)
{
    uint32_t address;
    return dns_query_get_type(query) == DNS_TYPE_POINTER && dns_query_is_reverse(query, &address)
               ? names_find_address(names, address)
               : NULL;
}

/* Programs ask for an IPv4 address and straight away for an IPv6 one. That is one look-up. */
static void name_server_note(NameServer *server, const DnsQuery *query, const Verdict *verdict)
{
    const char *name = dns_query_get_name(query);
    g_autofree char *before = g_steal_pointer(&server->address_asked_for);
    if (dns_query_get_type(query) == DNS_TYPE_ADDRESS)
        server->address_asked_for = g_strdup(name);
    else if (dns_query_get_type(query) == DNS_TYPE_NONE && g_strcmp0(before, name) == 0)
        return;
    trail_note_lookup(server->context->trail, name, verdict->allowed,
                      verdict->rule[0] ? verdict->rule : NULL);
}

/* It may free the client. */
static void client_ask(Client *client, const uint8_t *bytes, size_t size)
{
    GatewayContext *context = client->server->context;
    client->query = dns_query_parse(bytes, size);
    if (!client->query) {
        client_free(client);
        return;
    }
    const Name *known = query_find_stand_in(context->names, client->query);
    if (known) {
        client_answer(client, &(DnsAnswer){.outcome = DNS_FOUND, .name = known->text});
        return;
    }
    Verdict verdict = query_judge(context->policy, client->query);
    name_server_note(client->server, client->query, &verdict);
    uint16_t type = dns_query_get_type(client->query);
    if (verdict.allowed && type != DNS_TYPE_NONE)
        resolver_ask(context->resolver, dns_query_get_name(client->query), type, on_resolved,
                     client);
    else
        client_answer(client,
                      &(DnsAnswer){.outcome = verdict.allowed ? DNS_FOUND : DNS_NO_SUCH_NAME});
}

/* How many bytes the query that is being read still lacks, as far as is known. */
static size_t client_count_missing(const Client *client)
{
    const GByteArray *input = client->input;
    return LENGTH_BYTES + (input->len < LENGTH_BYTES ? 0 : get_be16(input->data)) - input->len;
}

static void on_readable(GIOCondition ready, void *data)
{
    Client *client = data;
    uint8_t bytes[DNS_QUERY_LIMIT_BYTES];
    size_t missing = client_count_missing(client);
    ssize_t size = missing <= sizeof bytes ? recv(client->fd, bytes, missing, 0) : 0;
    if (size <= 0) {
        client_free(client);
        return;
    }
    g_byte_array_append(client->input, bytes, size);
    if (client_count_missing(client) == 0) {
        g_autoptr(GByteArray) query = client->input;
        client->input = g_byte_array_new();
        watch_set_fd(client->watch, -1, 0);
        client_ask(client, query->data + LENGTH_BYTES, query->len - LENGTH_BYTES);
    }
}

NameServer *name_server_new(GatewayContext *context)
{
    NameServer *server = g_new0(NameServer, 1);
    server->context = context;
    return server;
}

void name_server_free(NameServer *server)
{
    while (server->clients.head)
        client_free(server->clients.head->data);
    g_free(server->address_asked_for);
    g_free(server);
}

bool name_server_is_at(const Tuple *tuple)
{
    return tuple->address == NAME_SERVER_V4 && tuple->port == DNS_PORT;
}

void name_server_input(NameServer *server, const Packet *datagram)
{
    Client *client = client_new(server, -1);
    client->tuple = datagram->tuple;
    client_ask(client, datagram->data, datagram->size);
}

void name_server_serve(NameServer *server, int fd)
{
    Client *client = client_new(server, fd);
    client->input = g_byte_array_new();
    client->watch = watch_new(server->context->loop, on_readable, client);
    watch_set_fd(client->watch, fd, G_IO_IN);
}

void name_server_review(NameServer *server)
{
    GatewayContext *context = server->context;
    for (GList *link = server->clients.head; link;) {
        Client *client = link->data;
        link = link->next;
        if (client->query && !query_judge(context->policy, client->query).allowed) {
            resolver_forget(context->resolver, client);
            client_answer(client, &(DnsAnswer){.outcome = DNS_NO_SUCH_NAME});
        }
    }
}
