/* A connection begins by detecting its protocol, whatever its port. A TLS ClientHello starts TLS on
 * both sides, and detection runs again on the decrypted bytes. An HTTP request line starts an
 * HttpProxy. Anything else, or a server that sends first, makes the connection a plain relay.
 *
 * A side is read only while the other has room, so memory is bounded. The way in which a side ends
 * is passed on after its data, so that a truncated stream does not look complete. */
#include "engine/network/secrets/interceptor.h"

#include "engine/host/io/tcp-socket.h"
#include "engine/network/secrets/http-proxy.h"
#include "engine/network/secrets/http/head.h"
#include "engine/network/secrets/proxy-context.h"

enum {
    /* For the rest of what may be a request line. The guest may also have nothing more to send. */
    DETECTION_TIMEOUT_MS = 2000,
    /* For the guest's request, where nothing else can be served: after the handshake with the
     * server has failed, or after the host's proxy has refused a tunnel. A guest's handshake can be
     * slow. */
    REFUSAL_TIMEOUT_MS = 15 * 1000,
    /* Once our side of the guest's socket is closed, its hang-up is not polled. Check this often.
     */
    LINGER_MS = 60 * 1000,
};

typedef struct {
    GSource source;
    Vault *vault;
    Interception interception;
    Peer guest;
    Peer server;
    void *guest_watch;
    void *server_watch;
    SharedEnd *shared_end;
    int64_t quiet_since_us; /* since when the server has been polled and has sent nothing */

    bool secured;
    /* At most one of these, and neither during detection. */
    bool relaying;
    HttpProxy *proxy;
} Connection;

static ParseStatus client_hello_recognise(const ByteQueue *input)
{
    const uint8_t *record = byte_queue_front(input);
    if (input->size == 0 || record[0] != SSL3_RT_HANDSHAKE ||
        (input->size > 1 && record[1] != SSL3_VERSION_MAJOR))
        return PARSE_MALFORMED;
    bool is_whole = input->size >= SSL3_RT_HEADER_LENGTH &&
                    input->size - SSL3_RT_HEADER_LENGTH >= (size_t)(record[3] << 8 | record[4]);
    return is_whole ? PARSE_DONE : PARSE_INCOMPLETE;
}

/* False if TLS cannot be intercepted, so that the connection must be relayed as it is. */
static bool connection_secure(Connection *connection)
{
    ProxyContext *context = vault_proxy_context(connection->vault);
    const char *host = connection->interception.host;
    g_autoptr(GError) error = NULL;
    Authority *authority = vault_authority(connection->vault, &error);
    g_autoptr(SSL) to_guest =
        authority ? proxy_context_new_tls_server(context, authority, host, &error) : NULL;
    g_autoptr(SSL) to_server =
        to_guest ? proxy_context_new_tls_client(context, host, &error) : NULL;
    if (!to_server) {
        g_message("a connection goes without its secrets: %s", error->message);
        return false;
    }
    if (!peer_start_tls(&connection->guest, g_steal_pointer(&to_guest)))
        return false;
    if (!peer_start_tls(&connection->server, g_steal_pointer(&to_server))) {
        peer_close(&connection->guest, CLOSE_RESET);
        connection->server.ended = connection->server.write_failed = true;
    }
    return true;
}

static void http_proxy_begin(Connection *connection)
{
    Peer *server = &connection->server;
    connection->proxy = http_proxy_new(connection->vault, &connection->interception,
                                       &connection->guest, server, connection->secured);
    if (peer_is_ready(server))
        return;
    g_autofree char *reason =
        g_strdup_printf("no request was sent, since TLS with a trusted certificate failed: %s",
                        server->failure ? server->failure : "the handshake broke off");
    http_proxy_send_bad_gateway(connection->proxy, reason);
}

static void connection_detect(Connection *connection, bool timed_out)
{
    Peer *guest = &connection->guest;
    Peer *server = &connection->server;
    bool server_is_first = server->input.size > 0 || (server->ended && peer_is_ready(server));
    ParseStatus client_hello =
        connection->secured ? PARSE_MALFORMED : client_hello_recognise(&guest->input);
    if (client_hello == PARSE_DONE && !server_is_first) {
        connection->secured = connection_secure(connection);
        connection->relaying = !connection->secured;
        return;
    }
    bool guest_gave_up = guest->ended && timed_out;
    if (!peer_is_ready(server) && !server->ended && !guest_gave_up)
        return;

    ParseStatus request = head_recognise(&guest->input);
    bool is_unclear = client_hello == PARSE_INCOMPLETE || request == PARSE_INCOMPLETE;
    if (request == PARSE_DONE && !server_is_first)
        http_proxy_begin(connection);
    else if (peer_is_ready(guest) || guest->ended || timed_out)
        connection->relaying = server_is_first || !is_unclear || guest->ended || timed_out;
}

static void relay(Peer *from, Peer *to)
{
    bytes_move(&from->input, &to->output, from->input.size);
    if (from->ended)
        peer_close(to, from->ended_by);
}

static bool connection_is_detecting(const Connection *connection)
{
    return !connection->relaying && !connection->proxy;
}

/* Even when its input cannot be used, the guest is read up to its next bytes, to notice its end. */
static bool guest_is_wanted(const Connection *connection)
{
    const Peer *guest = &connection->guest;
    if (guest->ended || peer_is_full(&connection->server))
        return false;
    if (connection->proxy)
        return guest->input.size == 0 || http_proxy_wants_input(connection->proxy);
    return guest->input.size < HEAD_BYTES_MAX;
}

static bool server_is_wanted(const Connection *connection)
{
    const Peer *server = &connection->server;
    return !server->ended && !peer_is_full(&connection->guest) &&
           !(connection_is_detecting(connection) && server->input.size > 0);
}

/* poll() reports a hang-up whatever it is asked, so a socket with nothing to do is left out. */
static void watch_update(Connection *connection, void **watch, const Peer *peer,
                         GIOCondition events)
{
    events |= peer_has_backlog(peer) ? G_IO_OUT : 0;
    if (events && *watch) {
        g_source_modify_unix_fd(&connection->source, *watch, events);
    } else if (events) {
        *watch = g_source_add_unix_fd(&connection->source, peer->fd, events);
    } else if (*watch) {
        g_source_remove_unix_fd(&connection->source, *watch);
        *watch = NULL;
    }
}

static GIOCondition watch_query(Connection *connection, void *watch)
{
    return watch ? g_source_query_unix_fd(&connection->source, watch) : 0;
}

/* How long detection waits for more input before it decides with what it has, or -1. */
static int detection_timeout_ms(const Connection *connection)
{
    const Peer *guest = &connection->guest;
    bool has_begun = guest->input.size > 0 || guest->ended || connection->server.ended;
    bool is_refused = connection->server.ended && !peer_is_ready(&connection->server);
    if (is_refused && !guest->ended && guest->input.size == 0)
        return REFUSAL_TIMEOUT_MS;
    return has_begun ? DETECTION_TIMEOUT_MS : -1;
}

static int64_t time_after(int64_t start_us, int delay_ms)
{
    return delay_ms < 0 ? -1 : start_us + delay_ms * G_TIME_SPAN_MILLISECOND;
}

/* When the server will have been silent long enough to release held-back bytes, or -1. */
static int64_t server_pause_us(const Connection *connection)
{
    if (!connection->proxy || !server_is_wanted(connection))
        return -1;
    return time_after(connection->quiet_since_us, http_proxy_pause_timeout_ms(connection->proxy));
}

static void connection_await(Connection *connection, bool timed_out)
{
    watch_update(connection, &connection->guest_watch, &connection->guest,
                 (guest_is_wanted(connection) ? G_IO_IN : 0) |
                     (connection->guest.closed ? 0 : G_IO_HUP));
    watch_update(connection, &connection->server_watch, &connection->server,
                 server_is_wanted(connection) ? G_IO_IN : 0);
    int64_t due_us = server_pause_us(connection);
    if (connection->guest.closed)
        due_us = time_after(g_get_monotonic_time(), LINGER_MS);
    else if (connection->proxy && http_proxy_may_be_other_protocol(connection->proxy))
        due_us = time_after(g_get_monotonic_time(), REFUSAL_TIMEOUT_MS);
    else if (connection_is_detecting(connection) && !timed_out)
        due_us = time_after(g_get_monotonic_time(), detection_timeout_ms(connection));
    g_source_set_ready_time(&connection->source, due_us);
}

static void connection_advance(Connection *connection, bool timed_out)
{
    int64_t pause_us = server_pause_us(connection);
    if (connection_is_detecting(connection))
        connection_detect(connection, timed_out);
    if (connection->proxy && timed_out && http_proxy_may_be_other_protocol(connection->proxy))
        http_proxy_refuse_other_protocol(connection->proxy);
    if (connection->proxy)
        http_proxy_advance(connection->proxy, pause_us >= 0 && pause_us <= g_get_monotonic_time());
    if (connection->relaying) {
        relay(&connection->guest, &connection->server);
        relay(&connection->server, &connection->guest);
    }
    peer_send(&connection->server);
    peer_send(&connection->guest);
}

/* What the guest sent before its reset goes out, as far as the server takes it at once. */
static void guest_drain(Connection *connection)
{
    connection->guest.ended_by = CLOSE_RESET;
    do
        connection_advance(connection, false);
    while (guest_is_wanted(connection) && peer_receive(&connection->guest));
}

static gboolean connection_reset(Connection *connection)
{
    *connection->shared_end = CONNECTION_END_RESET;
    tcp_socket_reset(g_steal_fd(&connection->server.fd));
    return G_SOURCE_REMOVE;
}

/* The last case is a guest that keeps writing to a dead server and does not read, and so would
 * never reach the reset. */
static bool connection_is_broken(const Connection *connection, bool guest_sent)
{
    const Peer *guest = &connection->guest;
    return guest->write_failed || guest->ended_by == CLOSE_RESET ||
           (guest->closed && guest->closed_by == CLOSE_RESET) ||
           (connection->server.write_failed && guest_sent && peer_is_full(guest));
}

static bool connection_is_over(const Connection *connection, bool has_lingered)
{
    const Peer *guest = &connection->guest;
    const Peer *server = &connection->server;
    return guest->closed &&
           (server->write_failed || (server->closed && (guest->ended || has_lingered)));
}

static gboolean connection_dispatch(GSource *source, GSourceFunc callback, void *data)
{
    Connection *connection = (Connection *)source;
    GIOCondition guest_events = watch_query(connection, connection->guest_watch);
    GIOCondition server_events = watch_query(connection, connection->server_watch);
    bool guest_sent =
        guest_events && guest_is_wanted(connection) && peer_receive(&connection->guest);
    /* After that read, since an end that it found may be one of these. */
    ConnectionEnd shared_end = *connection->shared_end;
    if (shared_end == CONNECTION_END_RESET)
        guest_drain(connection);
    if (shared_end != CONNECTION_END_ORDERLY ||
        (guest_events & (G_IO_HUP | G_IO_ERR) && !connection->guest.closed))
        return connection_reset(connection);
    if (!server_is_wanted(connection) || (server_events && peer_receive(&connection->server)))
        connection->quiet_since_us = g_get_monotonic_time();

    bool timed_out = !guest_events && !server_events;
    bool has_lingered = timed_out && connection->guest.closed;
    connection_advance(connection, timed_out);
    if (connection_is_broken(connection, guest_sent))
        return connection_reset(connection);
    connection_await(connection, timed_out);
    return !connection_is_over(connection, has_lingered);
}

static void connection_finalize(GSource *source)
{
    Connection *connection = (Connection *)source;
    g_clear_pointer(&connection->proxy, http_proxy_free);
    trail_unref(connection->interception.trail);
    g_strfreev((GStrv)connection->interception.secret_names);
    g_strfreev((GStrv)connection->interception.names_without_tls);
    g_atomic_rc_box_release((void *)connection->shared_end);
    g_free((char *)connection->interception.proxy_credentials);
    g_free((char *)connection->interception.host);
    peer_clear(&connection->server);
    peer_clear(&connection->guest);
}

SharedEnd *interceptor_serve(Vault *vault, const Interception *interception)
{
    static GSourceFuncs functions = {.dispatch = connection_dispatch,
                                     .finalize = connection_finalize};
    Connection *connection = (Connection *)g_source_new(&functions, sizeof *connection);
    connection->vault = vault;
    connection->interception = (Interception){
        .host = g_strdup(interception->host),
        .port = interception->port,
        .secret_names = (const char *const *)g_strdupv((GStrv)interception->secret_names),
        .names_without_tls = (const char *const *)g_strdupv((GStrv)interception->names_without_tls),
        .uses_plain_proxy = interception->uses_plain_proxy,
        .proxy_credentials = g_strdup(interception->proxy_credentials),
        .trail = trail_ref(interception->trail),
    };
    peer_init(&connection->guest, interception->guest_fd);
    peer_init(&connection->server, interception->server_fd);
    if (interception->uses_plain_proxy)
        http_proxy_begin(connection);
    SharedEnd *shared_end = g_atomic_rc_box_alloc0(sizeof *shared_end);
    connection->shared_end = g_atomic_rc_box_acquire((void *)shared_end);
    connection_await(connection, false);
    proxy_context_attach(vault_proxy_context(vault), &connection->source);
    return shared_end;
}
