/* A connection begins by finding out what it carries, whatever its port. A TLS greeting puts TLS on
 * both sides, and the question is asked again inside. The first line of a request starts a
 * Dialogue. Anything else, and a server that speaks first, makes it a plain relay.
 *
 * A side is read only while the other has room, so memory is bounded. */
#include "engine/secrets/interceptor.h"

#include "engine/forward/tcp-socket.h"
#include "engine/secrets/dialogue.h"
#include "engine/secrets/http/head.h"
#include "engine/secrets/vault-private.h"

enum {
    /* For the rest of something that may be a request, and may be all that the guest has to say. */
    OPENING_PATIENCE_MS = 2000,
    /* For the request that a server's failed handshake is explained in answer to. A guest can be
     * slow over its own handshake. */
    REFUSAL_PATIENCE_MS = 15 * 1000,
    /* After this much silence, a server is taken to have paused. */
    PAUSE_MS = 200,
    /* Once the guest has been told the end, its own is no longer noticed; so silence stands for it.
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

    bool secured;
    /* At most one of these, and neither at the opening. */
    bool relaying;
    Dialogue *dialogue;
} Connection;

static Reading greeting_recognise(const ByteQueue *input)
{
    const uint8_t *record = byte_queue_front(input);
    if (input->size == 0 || record[0] != SSL3_RT_HANDSHAKE ||
        (input->size > 1 && record[1] != SSL3_VERSION_MAJOR))
        return READING_MALFORMED;
    bool is_whole = input->size >= SSL3_RT_HEADER_LENGTH &&
                    input->size - SSL3_RT_HEADER_LENGTH >= (size_t)(record[3] << 8 | record[4]);
    return is_whole ? READING_DONE : READING_UNFINISHED;
}

/* False if the guest and the server are to be left to each other. */
static bool connection_secure(Connection *connection)
{
    Switchboard *switchboard = vault_switchboard(connection->vault);
    const char *host = connection->interception.host;
    g_autoptr(GError) error = NULL;
    Authority *authority = vault_authority(connection->vault, &error);
    g_autoptr(SSL) answer =
        authority ? switchboard_answer(switchboard, authority, host, &error) : NULL;
    g_autoptr(SSL) call = answer ? switchboard_call(switchboard, host, &error) : NULL;
    if (!call) {
        g_message("a connection goes without its secrets: %s", error->message);
        return false;
    }
    if (!peer_start_tls(&connection->guest, g_steal_pointer(&answer)))
        return false;
    if (!peer_start_tls(&connection->server, g_steal_pointer(&call))) {
        peer_close(&connection->guest, true);
        connection->server.ended = connection->server.deaf = true;
    }
    return true;
}

static void dialogue_begin(Connection *connection)
{
    Peer *server = &connection->server;
    connection->dialogue = dialogue_new(connection->vault, &connection->interception,
                                        &connection->guest, server, connection->secured);
    if (peer_is_ready(server))
        return;
    g_autofree char *reason =
        g_strdup_printf("no request was sent, since TLS with a trusted certificate failed: %s",
                        server->failure ? server->failure : "the handshake broke off");
    dialogue_blame_server(connection->dialogue, reason);
}

static void opening_examine(Connection *connection, bool out_of_patience)
{
    Peer *guest = &connection->guest;
    Peer *server = &connection->server;
    bool server_is_first = server->input.size > 0 || (server->ended && peer_is_ready(server));
    Reading greeting = connection->secured ? READING_MALFORMED : greeting_recognise(&guest->input);
    if (greeting == READING_DONE && !server_is_first) {
        connection->secured = connection_secure(connection);
        connection->relaying = !connection->secured;
        return;
    }
    bool guest_gave_up = guest->ended && out_of_patience;
    if (!peer_is_ready(server) && !server->ended && !guest_gave_up)
        return;

    Reading request = head_recognise(&guest->input);
    bool is_unclear = greeting == READING_UNFINISHED || request == READING_UNFINISHED;
    if (request == READING_DONE && !server_is_first)
        dialogue_begin(connection);
    else if (peer_is_ready(guest) || guest->ended || out_of_patience)
        connection->relaying = server_is_first || !is_unclear || guest->ended || out_of_patience;
}

static void relay(Peer *from, Peer *to)
{
    bytes_move(&from->input, &to->output, from->input.size);
    if (from->ended)
        peer_close(to, from->cut);
}

static bool connection_is_opening(const Connection *connection)
{
    return !connection->relaying && !connection->dialogue;
}

/* A guest that is not being listened to is still read up to its next bytes, to notice its end. */
static bool guest_is_wanted(const Connection *connection)
{
    const Peer *guest = &connection->guest;
    if (guest->ended || peer_is_full(&connection->server))
        return false;
    if (connection->dialogue)
        return guest->input.size == 0 || dialogue_is_listening(connection->dialogue);
    return guest->input.size < HEAD_BYTES_MAX;
}

static bool server_is_wanted(const Connection *connection)
{
    const Peer *server = &connection->server;
    return !server->ended && !peer_is_full(&connection->guest) &&
           !(connection_is_opening(connection) && server->input.size > 0);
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

/* How long nothing need happen before that means something, or -1. */
static int connection_patience_ms(const Connection *connection)
{
    const Peer *guest = &connection->guest;
    bool has_begun = guest->input.size > 0 || guest->ended || connection->server.ended;
    bool is_refused = connection->server.ended && !peer_is_ready(&connection->server);
    if (connection_is_opening(connection) && is_refused && !guest->ended && guest->input.size == 0)
        return REFUSAL_PATIENCE_MS;
    if (connection_is_opening(connection))
        return has_begun ? OPENING_PATIENCE_MS : -1;
    bool is_holding = connection->dialogue && dialogue_is_holding(connection->dialogue);
    return is_holding && server_is_wanted(connection) ? PAUSE_MS : -1;
}

static void connection_await(Connection *connection, bool out_of_patience)
{
    watch_update(connection, &connection->guest_watch, &connection->guest,
                 (guest_is_wanted(connection) ? G_IO_IN : 0) |
                     (connection->guest.closed ? 0 : G_IO_HUP));
    watch_update(connection, &connection->server_watch, &connection->server,
                 server_is_wanted(connection) ? G_IO_IN : 0);
    int patience_ms = out_of_patience ? -1 : connection_patience_ms(connection);
    if (connection->guest.closed)
        patience_ms = LINGER_MS;
    g_source_set_ready_time(
        &connection->source,
        patience_ms < 0 ? -1 : g_get_monotonic_time() + patience_ms * G_TIME_SPAN_MILLISECOND);
}

static bool connection_is_over(const Connection *connection)
{
    const Peer *guest = &connection->guest;
    const Peer *server = &connection->server;
    if (guest->deaf || guest->failure)
        return true;
    if (connection->dialogue && guest->closed && guest->ended)
        return !peer_has_backlog(server);
    return guest->closed && (server->deaf || (guest->ended && server->closed));
}

static gboolean connection_dispatch(GSource *source, GSourceFunc callback, void *data)
{
    Connection *connection = (Connection *)source;
    GIOCondition guest_events = watch_query(connection, connection->guest_watch);
    GIOCondition server_events = watch_query(connection, connection->server_watch);
    /* It was reset, or the policy has changed. No request that is waiting may go out. */
    if (guest_events & (G_IO_HUP | G_IO_ERR) && !connection->guest.closed) {
        tcp_socket_reset(g_steal_fd(&connection->server.fd));
        return G_SOURCE_REMOVE;
    }
    if (guest_events && guest_is_wanted(connection))
        peer_receive(&connection->guest);
    if (server_events && server_is_wanted(connection))
        peer_receive(&connection->server);

    bool out_of_patience = !guest_events && !server_events;
    if (out_of_patience && connection->guest.closed)
        return G_SOURCE_REMOVE;
    if (connection_is_opening(connection))
        opening_examine(connection, out_of_patience);
    if (connection->dialogue)
        dialogue_advance(connection->dialogue, out_of_patience);
    if (connection->relaying) {
        relay(&connection->guest, &connection->server);
        relay(&connection->server, &connection->guest);
    }

    peer_send(&connection->server);
    peer_send(&connection->guest);
    connection_await(connection, out_of_patience);
    return !connection_is_over(connection);
}

static void connection_finalize(GSource *source)
{
    Connection *connection = (Connection *)source;
    g_clear_pointer(&connection->dialogue, dialogue_free);
    trail_unref(connection->interception.trail);
    g_strfreev((GStrv)connection->interception.secret_names);
    g_free((char *)connection->interception.host);
    peer_clear(&connection->server);
    peer_clear(&connection->guest);
}

void interceptor_serve(Vault *vault, const Interception *interception)
{
    static GSourceFuncs functions = {.dispatch = connection_dispatch,
                                     .finalize = connection_finalize};
    Connection *connection = (Connection *)g_source_new(&functions, sizeof *connection);
    connection->vault = vault;
    connection->interception = (Interception){
        .host = g_strdup(interception->host),
        .port = interception->port,
        .secret_names = (const char *const *)g_strdupv((GStrv)interception->secret_names),
        .trail = trail_ref(interception->trail),
    };
    peer_init(&connection->guest, interception->guest_fd);
    peer_init(&connection->server, interception->server_fd);
    connection_await(connection, false);
    switchboard_attach(vault_switchboard(vault), &connection->source);
}
