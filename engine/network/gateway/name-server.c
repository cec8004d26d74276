#include "engine/network/gateway/name-server.h"

#include "cow-store/base/scope.h"
#include "engine/network/formats/bytes.h"
#include "engine/network/formats/state.h"
#include "engine/network/gateway/watch.h"
#include "engine/network/rules/verdict.h"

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
static void client_answer(Client *client, DnsOutcome outcome, uint32_t address)
{
    g_autoptr(DnsQuery) query = g_steal_pointer(&client->query);
    g_autoptr(GBytes) answer = dns_query_answer(query, outcome, address);
    size_t size;
    const void *bytes = g_bytes_get_data(answer, &size);
    if (!client->watch)
        packet_write_udp(&client->server->context->to_guest, &client->tuple, bytes, size);
    if (client->watch && client_write(client, bytes, size))
        watch_set_fd(client->watch, client->fd, G_IO_IN);
    else
        client_free(client);
}

static uint32_t assign_address(GatewayContext *context, const char *text)
{
    const Name *name = names_find(context->names, text);
    if (!name) {
        name = names_add(context->names, text);
        g_autoptr(GByteArray) record = g_byte_array_new();
        state_add_name(record, name);
        journal_add(context->journal, record);
    }
    return name->address;
}

static void on_resolved(const Resolution *resolution, void *data)
{
    Client *client = data;
    uint32_t address = 0;
    if (resolution->outcome == DNS_FOUND)
        address = assign_address(client->server->context, dns_query_get_name(client->query));
    client_answer(client, resolution->outcome, address);
}

/* Programs ask for an IPv4 address and straight away for an IPv6 one. That is one look-up. */
static void name_server_note(NameServer *server, const DnsQuery *query, const Verdict *verdict)
{
    const char *name = dns_query_get_name(query);
    g_autofree char *before = g_steal_pointer(&server->address_asked_for);
    if (dns_query_wants_address(query))
        server->address_asked_for = g_strdup(name);
    else if (g_strcmp0(before, name) == 0)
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
    const char *name = dns_query_get_name(client->query);
    Verdict verdict = policy_judge_lookup(context->policy, name);
    name_server_note(client->server, client->query, &verdict);
    if (verdict.allowed && dns_query_wants_address(client->query))
        resolver_ask(context->resolver, name, on_resolved, client);
    else
        client_answer(client, verdict.allowed ? DNS_FOUND : DNS_NO_SUCH_NAME, 0);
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
        if (client->query &&
            !policy_judge_lookup(context->policy, dns_query_get_name(client->query)).allowed) {
            resolver_forget(context->resolver, client);
            client_answer(client, DNS_NO_SUCH_NAME, 0);
        }
    }
}
