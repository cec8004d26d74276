/* The socket, and the session on it.
 *
 * After each attach the link sends a Hello with a fresh nonce, and ignores whatever the guest says
 * until a Welcome repeats it: a restored guest first finishes what it was telling another host.
 * Then both sides send again what was not acknowledged, and drop what they already have. */
#include "engine/link/link-private.h"

#include <sys/random.h>
#include <sys/socket.h>

enum {
    /* An agent that starts asks for a Hello, so repeating it is only a fallback. */
    HELLO_FIRST_INTERVAL_US = 100 * 1000,
    HELLO_LAST_INTERVAL_US = 1000 * 1000,
    /* For one turn of the loop, so that a guest cannot keep it from others. */
    READ_BYTES = 64 * 1024,
    WRITES_MAX = 8,
};

static uint64_t random_token(void)
{
    uint64_t token;
    if (getrandom(&token, sizeof token, 0) != sizeof token)
        g_error("cannot read random bytes: %s", g_strerror(errno));
    return token;
}

void link_wake(Link *link)
{
    g_source_set_ready_time(&link->source, 0);
}

static void link_poll_for(Link *link, GIOCondition events)
{
    if (events == link->polled)
        return;
    if (link->poll_tag)
        g_source_remove_unix_fd(&link->source, link->poll_tag);
    link->poll_tag = events ? g_source_add_unix_fd(&link->source, link->fd, events) : NULL;
    link->polled = events;
}

static void link_close_socket(Link *link)
{
    link_poll_for(link, 0);
    fd_clear(&link->fd);
    frame_decoder_reset(link->decoder);
}

static void link_resynchronise(Link *link)
{
    outbox_stop(link->outbox);
    link->synchronised = false;
    link->hello.nonce = random_token();
    link->next_hello_us = 0;
    link->hello_interval_us = HELLO_FIRST_INTERVAL_US;
    pthread_cond_broadcast(&link->changed);
    link_wake(link);
}

static void link_restart_session(Link *link, const char *reason)
{
    g_free(link->loss);
    link->loss = g_strdup(reason);
    session_restart(link->session);
    link->hello.session = random_token();
    link->hello.resume = false;
    link_resynchronise(link);
}

static void link_greet(Link *link)
{
    int64_t now_us = g_get_monotonic_time();
    if (link->synchronised || now_us < link->next_hello_us)
        return;
    outbox_greet(link->outbox, FRAME_HELLO, &link->hello.base);
    link->next_hello_us = now_us + link->hello_interval_us;
    link->hello_interval_us = MIN(2 * link->hello_interval_us, HELLO_LAST_INTERVAL_US);
}

static void link_accept_welcome(Link *link, const Frame *frame)
{
    Agent__Welcome *welcome = frame_unpack(frame, &agent__welcome__descriptor);
    if (!welcome)
        return;
    if (welcome->nonce == link->hello.nonce && welcome->refused) {
        if (link->hello.resume)
            link_restart_session(link, "the VM's agent has restarted");
    } else if (welcome->nonce == link->hello.nonce && welcome->protocol == PROTOCOL_VERSION) {
        link->synchronised = true;
        link->agent_revision = welcome->revision;
        link->newly_connected = true;
        link->hello.resume = true;
        outbox_start(link->outbox);
        pthread_cond_broadcast(&link->changed);
    }
    agent__welcome__free_unpacked(welcome, NULL);
}

static void link_accept(Link *link, const Frame *frame)
{
    if (link->synchronised) {
        if (frame->type == FRAME_RESET)
            link_restart_session(link, "the VM's agent has restarted");
        else if (!session_accept(link->session, frame))
            link_restart_session(link, "the VM's agent broke the protocol");
    } else if (frame->type == FRAME_WELCOME) {
        link_accept_welcome(link, frame);
    } else if (frame->type == FRAME_RESET) {
        link->next_hello_us = 0;
    }
}

static bool link_is_usable(const Link *link)
{
    return link->fd >= 0 && link->holds == 0;
}

static void link_read(Link *link)
{
    uint8_t buffer[READ_BYTES];
    ssize_t size = recv(link->fd, buffer, sizeof buffer, MSG_DONTWAIT);
    if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR))
        link_close_socket(link);
    if (size <= 0)
        return;

    const uint8_t *input = buffer;
    Frame frame;
    while (frame_decode(link->decoder, &input, buffer + size, &frame))
        link_accept(link, &frame);
}

/* Returns whether more is waiting. A socket that fails is closed when reading reaches its end. */
static bool link_write(Link *link)
{
    for (int i = 0; i < WRITES_MAX; i++) {
        const uint8_t *bytes;
        size_t size = outbox_peek(link->outbox, &bytes);
        if (size == 0)
            return false;
        ssize_t written = send(link->fd, bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (written < 0)
            return errno == EAGAIN || errno == EINTR;
        outbox_advance(link->outbox, written);
    }
    return true;
}

static void link_notify(Link *link)
{
    /* A handler may mark its channel again, and must not keep the loop here by that. */
    for (int i = 0; i < SESSION_CHANNELS_MAX && session_has_changed(link->session); i++) {
        LinkStream *stream = channel_owner(session_next_changed(link->session));
        if (stream)
            link_stream_dispatch(stream);
        else
            pthread_cond_broadcast(&link->changed);
    }
}

static gboolean link_dispatch(GSource *source, GSourceFunc callback, void *data)
{
    Link *link = (Link *)source;
    LOCK_SCOPE(&link->mutex);
    if (link_is_usable(link))
        link_read(link);
    link_notify(link);
    link_announce_connection(link);
    if (g_source_is_destroyed(source))
        return G_SOURCE_REMOVE;

    int64_t next_us = -1;
    if (link_is_usable(link)) {
        link_greet(link);
        link_poll_for(link, link_write(link) ? G_IO_IN | G_IO_OUT : G_IO_IN);
        if (!link->synchronised)
            next_us = link->next_hello_us;
    } else {
        link_poll_for(link, 0);
    }
    g_source_set_ready_time(source, session_has_changed(link->session) ? 0 : next_us);
    return G_SOURCE_CONTINUE;
}

/* The link's memory is its source's, which GLib keeps until a dispatch under way has returned. */
static void link_finalize(GSource *source)
{
    Link *link = (Link *)source;
    session_free(link->session);
    outbox_free(link->outbox);
    frame_decoder_free(link->decoder);
    g_free(link->loss);
    g_ptr_array_unref(link->waiters);
    pthread_cond_destroy(&link->changed);
    pthread_mutex_destroy(&link->mutex);
}

Link *link_new(GMainContext *context)
{
    static GSourceFuncs functions = {.dispatch = link_dispatch, .finalize = link_finalize};
    Link *link = (Link *)g_source_new(&functions, sizeof *link);
    link->context = g_main_context_ref(context ? context : g_main_context_default());
    atomic_init(&link->references, 1);
    pthread_mutex_init(&link->mutex, NULL);
    pthread_cond_init(&link->changed, NULL);
    link->fd = -1;
    link->used_us = g_get_monotonic_time();
    link->waiters = g_ptr_array_new_with_free_func((GDestroyNotify)g_source_unref);
    link->decoder = frame_decoder_new();
    link->outbox = outbox_new();
    link->session = session_new(SESSION_HOST, link->outbox);
    agent__hello__init(&link->hello);
    link->hello.protocol = PROTOCOL_VERSION;
    link_restart_session(link, "the VM is not running");
    g_source_attach(&link->source, context);
    return link;
}

Link *link_ref(Link *link)
{
    link->references++;
    return link;
}

void link_unref(Link *link)
{
    if (--link->references > 0)
        return;
    GMainContext *context = link->context;
    pthread_mutex_lock(&link->mutex);
    link_close_socket(link);
    g_source_destroy(&link->source);
    pthread_mutex_unlock(&link->mutex);
    if (link->observer)
        link->observer->release(link->observer_data);
    g_source_unref(&link->source);
    g_main_context_unref(context);
}

void link_attach(Link *link, int fd, LinkSession session)
{
    LOCK_SCOPE(&link->mutex);
    link_close_socket(link);
    link->fd = fd;
    if (link->attached && session == LINK_NEW_SESSION)
        link_restart_session(link, "the VM was started again");
    else
        link_resynchronise(link);
    link->attached = true;
}

void link_detach(Link *link, const char *reason)
{
    LOCK_SCOPE(&link->mutex);
    link_close_socket(link);
    link->attached = link->dozing = false;
    link_restart_session(link, reason);
}

void link_park(Link *link)
{
    LOCK_SCOPE(&link->mutex);
    link_close_socket(link);
}

void link_hold(Link *link)
{
    LOCK_SCOPE(&link->mutex);
    link->holds++;
}

void link_release(Link *link)
{
    LOCK_SCOPE(&link->mutex);
    g_assert(link->holds > 0);
    link->holds--;
    link_wake(link);
}

Channel *link_open_channel(Link *link, const Agent__Request *request, GError **error)
{
    if (!link->attached) {
        fail(error, TINE_ERROR_UNAVAILABLE, "%s", link->loss);
        return NULL;
    }
    Parcel *parcel = parcel_pack(FRAME_OPEN, 0, &request->base);
    if (!parcel) {
        fail(error, TINE_ERROR_INVALID, "the request is larger than the %d KiB that a VM accepts",
             FRAME_PAYLOAD_MAX / 1024);
        return NULL;
    }
    Channel *channel = session_open(link->session, parcel);
    if (!channel) {
        fail(error, TINE_ERROR_EXHAUSTED,
             "the VM has too many calls and connections open (at most %d)", SESSION_CHANNELS_MAX);
        return NULL;
    }
    link_wake(link);
    return channel;
}
