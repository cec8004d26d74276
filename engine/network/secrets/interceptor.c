/* A connection begins by finding out what it carries, whatever its port. A TLS greeting puts TLS on
 * both sides, and the question is asked again inside. The first line of a request starts a
 * Dialogue. Anything else, and a server that speaks first, makes it a plain relay.
 *
 * A side is read only while the other has room, so memory is bounded. The way in which it ends is
 * passed on after its data, so that what is cut short does not look whole. */
#include "engine/network/secrets/interceptor.h"

#include "engine/host/io/tcp-socket.h"
#include "engine/network/secrets/dialogue.h"
#include "engine/network/secrets/http/head.h"
#include "engine/network/secrets/vault-private.h"

enum {
    /* For the rest of something that may be a request, and may be all that the guest has to say. */
    OPENING_PATIENCE_MS = 2000,
    /* For the request that a server's failed handshake is explained in answer to. A guest can be
     * slow over its own handshake. */
    REFUSAL_PATIENCE_MS = 15 * 1000,
    /* Once the guest has been told the end, its own may go unnoticed, and is looked for this often.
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
    SharedEnding *ending;
    int64_t quiet_since_us; /* the server has been listened to, and has said nothing */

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
        peer_close(&connection->guest, CLOSE_RESET);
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
        peer_close(to, from->ended_by);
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

/* How long nothing need happen at the opening before that means something, or -1. */
static int opening_patience_ms(const Connection *connection)
{
    const Peer *guest = &connection->guest;
    bool has_begun = guest->input.size > 0 || guest->ended || connection->server.ended;
    bool is_refused = connection->server.ended && !peer_is_ready(&connection->server);
    if (is_refused && !guest->ended && guest->input.size == 0)
        return REFUSAL_PATIENCE_MS;
    return has_begun ? OPENING_PATIENCE_MS : -1;
}

static int64_t time_after(int64_t start_us, int delay_ms)
{
    return delay_ms < 0 ? -1 : start_us + delay_ms * G_TIME_SPAN_MILLISECOND;
}

/* When the server's silence becomes a pause that lets something through, or -1. */
static int64_t server_pause_us(const Connection *connection)
{
    if (!connection->dialogue || !server_is_wanted(connection))
        return -1;
    return time_after(connection->quiet_since_us, dialogue_patience_ms(connection->dialogue));
}

static void connection_await(Connection *connection, bool out_of_patience)
{
    watch_update(connection, &connection->guest_watch, &connection->guest,
                 (guest_is_wanted(connection) ? G_IO_IN : 0) |
                     (connection->guest.closed ? 0 : G_IO_HUP));
    watch_update(connection, &connection->server_watch, &connection->server,
                 server_is_wanted(connection) ? G_IO_IN : 0);
    int64_t due_us = server_pause_us(connection);
    if (connection->guest.closed)
        due_us = time_after(g_get_monotonic_time(), LINGER_MS);
    else if (connection_is_opening(connection) && !out_of_patience)
        due_us = time_after(g_get_monotonic_time(), opening_patience_ms(connection));
    g_source_set_ready_time(&connection->source, due_us);
}

static void connection_advance(Connection *connection, bool out_of_patience)
{
    int64_t pause_us = server_pause_us(connection);
    if (connection_is_opening(connection))
        opening_examine(connection, out_of_patience);
    if (connection->dialogue)
        dialogue_advance(connection->dialogue, pause_us >= 0 && pause_us <= g_get_monotonic_time());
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
    *connection->ending = ENDING_RESET;
    tcp_socket_reset(g_steal_fd(&connection->server.fd));
    return G_SOURCE_REMOVE;
}

/* A guest that writes to a dead server and does not read cannot be left to find the reset. */
static bool connection_is_broken(const Connection *connection, bool guest_spoke)
{
    const Peer *guest = &connection->guest;
    return guest->deaf || guest->ended_by == CLOSE_RESET ||
           (guest->closed && guest->closed_by == CLOSE_RESET) ||
           (connection->server.deaf && guest_spoke && peer_is_full(guest));
}

static bool connection_is_over(const Connection *connection, bool has_lingered)
{
    const Peer *guest = &connection->guest;
    const Peer *server = &connection->server;
    return guest->closed && (server->deaf || (server->closed && (guest->ended || has_lingered)));
}

static gboolean connection_dispatch(GSource *source, GSourceFunc callback, void *data)
{
    Connection *connection = (Connection *)source;
    GIOCondition guest_events = watch_query(connection, connection->guest_watch);
    GIOCondition server_events = watch_query(connection, connection->server_watch);
    bool guest_spoke =
        guest_events && guest_is_wanted(connection) && peer_receive(&connection->guest);
    /* After that read, since an end that it found may be one of these. */
    Ending ending = *connection->ending;
    if (ending == ENDING_RESET)
        guest_drain(connection);
    if (ending != ENDING_ORDERLY ||
        (guest_events & (G_IO_HUP | G_IO_ERR) && !connection->guest.closed))
        return connection_reset(connection);
    if (!server_is_wanted(connection) || (server_events && peer_receive(&connection->server)))
        connection->quiet_since_us = g_get_monotonic_time();

    bool out_of_patience = !guest_events && !server_events;
    bool has_lingered = out_of_patience && connection->guest.closed;
    connection_advance(connection, out_of_patience);
    if (connection_is_broken(connection, guest_spoke))
        return connection_reset(connection);
    connection_await(connection, out_of_patience);
    return !connection_is_over(connection, has_lingered);
}

static void connection_finalize(GSource *source)
{
    Connection *connection = (Connection *)source;
    g_clear_pointer(&connection->dialogue, dialogue_free);
    trail_unref(connection->interception.trail);
    g_strfreev((GStrv)connection->interception.secret_names);
    g_strfreev((GStrv)connection->interception.names_without_tls);
    g_atomic_rc_box_release((void *)connection->ending);
    g_free((char *)connection->interception.host);
    peer_clear(&connection->server);
    peer_clear(&connection->guest);
}

SharedEnding *interceptor_serve(Vault *vault, const Interception *interception)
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
        .trail = trail_ref(interception->trail),
    };
    peer_init(&connection->guest, interception->guest_fd);
    peer_init(&connection->server, interception->server_fd);
    SharedEnding *ending = g_atomic_rc_box_alloc0(sizeof *ending);
    connection->ending = g_atomic_rc_box_acquire((void *)ending);
    connection_await(connection, false);
    switchboard_attach(vault_switchboard(vault), &connection->source);
    return ending;
}
