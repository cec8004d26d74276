/* A Link carries a session, which is a set of numbered channels, over whichever socket leads to the
 * guest's agent at the moment.
 *
 * After each attach the link sends a Hello with a fresh nonce, and ignores whatever the guest says
 * until a Welcome repeats it: a restored guest first finishes what it was telling another host.
 * Then both sides send again what was not acknowledged, and drop what they already have.
 *
 * The link is a GSource, and all I/O happens when the loop dispatches it. Other threads only change
 * its state under the mutex, and schedule a dispatch. A channel that has changed is reported in one
 * of two ways. If a LinkStream (stream.c) owns it, the loop runs the stream's handlers. Otherwise
 * it belongs to a blocking call (call.c), whose thread is woken. */
#include "engine/link/channel.h"

#include <stdatomic.h>
#include <sys/random.h>
#include <sys/socket.h>

#include "cow-store/base/scope.h"

enum {
    /* An agent that starts asks for a Hello, so repeating it is only a fallback. */
    HELLO_FIRST_INTERVAL_US = 100 * 1000,
    HELLO_LAST_INTERVAL_US = 1000 * 1000,
    /* For each dispatch, so that one guest cannot monopolise the loop. */
    READ_BYTES = 64 * 1024,
    WRITES_MAX = 8,
    /* Channels that forwarded connections leave free for calls. */
    RESERVED_CHANNELS = 128,
    /* A guest that is suspended before it has answered leaves its client waiting, with nothing to
     * resume it. But not everything that a client sends gets an answer, so the wait has a limit. */
    ANSWER_GRACE_US = 60 * G_USEC_PER_SEC,
};

struct Link {
    GSource source;
    GMainContext *context;
    atomic_uint references;

    /* Guards all that follows, every channel, and each read and write of the socket. It is never
     * held during a handler. */
    pthread_mutex_t mutex;
    /* Broadcast when something that a blocking call waits for may have changed. */
    Condition changed;

    bool attached;
    unsigned holds;
    int fd; /* -1 once the socket has closed, though the link may still be attached */
    void *poll_tag;
    GIOCondition polled;

    FrameDecoder *decoder;
    Outbox *outbox;
    Session *session;
    char *end_reason; /* why the latest session ended */

    Agent__Hello hello;
    bool synchronised;
    uint32_t agent_revision;
    int64_t next_hello_us;
    int64_t hello_interval_us;

    const LinkObserver *observer;
    void *observer_data;
    bool newly_connected; /* and the observer has not been told */

    int needs[NEED_COUNT]; /* how many streams have each; not kept for NEED_NOTHING */
    int64_t used_us;
    bool asleep;
    bool dozing;
    bool wake_requested;
    GPtrArray *waiters; /* GSources to dispatch when the wake request is answered */
    LinkWakeFunc wake_handler;
    void *wake_data;
};

void link_schedule(Link *link)
{
    g_source_set_ready_time(&link->source, 0);
}

/* Idleness and wake requests. The static functions need the mutex. */

static void link_request_wake(Link *link)
{
    if (!link->wake_requested && link->wake_handler)
        link->wake_handler(link->wake_data);
    link->wake_requested = true;
}

static void link_answer_wake_request(Link *link)
{
    link->wake_requested = false;
    for (size_t i = 0; i < link->waiters->len; i++)
        g_source_set_ready_time(link->waiters->pdata[i], 0);
    g_ptr_array_set_size(link->waiters, 0);
}

static int64_t link_measure_idleness(const Link *link)
{
    if (link->needs[NEED_GUEST] > 0)
        return 0;
    int64_t grace_us = link->needs[NEED_ANSWER] > 0 ? ANSWER_GRACE_US : 0;
    return MAX(g_get_monotonic_time() - link->used_us - grace_us, 0);
}

static bool link_add_waiter(Link *link, GSource *waiter)
{
    g_ptr_array_add(link->waiters, g_source_ref(waiter));
    link_request_wake(link);
    return false;
}

void link_change_need(Link *link, Need from, Need to)
{
    if (from == to)
        return;
    link->needs[from]--;
    link->needs[to]++;
    link->used_us = g_get_monotonic_time();
}

void link_use(Link *link)
{
    link->used_us = g_get_monotonic_time();
    if (link->dozing)
        link_request_wake(link);
}

void link_set_wake_handler(Link *link, LinkWakeFunc wake_handler, void *data)
{
    LOCK_SCOPE(&link->mutex);
    link->wake_handler = wake_handler;
    link->wake_data = data;
}

int64_t link_idle_us(Link *link)
{
    LOCK_SCOPE(&link->mutex);
    return link_measure_idleness(link);
}

void link_note_use(Link *link)
{
    LOCK_SCOPE(&link->mutex);
    link->used_us = g_get_monotonic_time();
}

void link_set_asleep(Link *link, bool asleep)
{
    LOCK_SCOPE(&link->mutex);
    link->asleep = asleep;
    if (asleep)
        return;
    link->dozing = false;
    link_answer_wake_request(link);
}

bool link_doze(Link *link, int64_t idle_us)
{
    LOCK_SCOPE(&link->mutex);
    if (link_measure_idleness(link) < idle_us)
        return false;
    link->asleep = link->dozing = true;
    return true;
}

bool link_wake_is_requested(Link *link)
{
    LOCK_SCOPE(&link->mutex);
    return link->wake_requested;
}

void link_refuse_wake(Link *link, const char *reason)
{
    link_detach(link, reason);
    LOCK_SCOPE(&link->mutex);
    link_answer_wake_request(link);
}

bool link_admit_connection(Link *link, GSource *waiter)
{
    LOCK_SCOPE(&link->mutex);
    return !link->asleep || link_add_waiter(link, waiter);
}

bool link_admit_traffic(Link *link, GSource *waiter)
{
    LOCK_SCOPE(&link->mutex);
    return !link->dozing || link_add_waiter(link, waiter);
}

/* The observer */

void link_set_observer(Link *link, const LinkObserver *observer, void *data)
{
    LOCK_SCOPE(&link->mutex);
    g_assert(!link->observer);
    link->observer = observer;
    link->observer_data = data;
    link->newly_connected = link->synchronised;
    link_schedule(link);
}

/* The loop holds no reference, and another thread may have dropped the last one and be waiting for
 * the mutex in link_unref(). */
static bool link_try_ref(Link *link)
{
    unsigned count = link->references;
    while (count > 0 && !atomic_compare_exchange_weak(&link->references, &count, count + 1))
        continue;
    return count > 0;
}

/* Calls the observer's `connected`, if that is due, with the mutex released. */
static void link_announce_connection(Link *link)
{
    if (!link->newly_connected || !link->observer || !link_try_ref(link))
        return;
    link->newly_connected = false;
    pthread_mutex_unlock(&link->mutex);
    link->observer->connected(link, link->observer_data);
    link_unref(link);
    pthread_mutex_lock(&link->mutex);
}

Observation *observation_begin(Link *link, const Agent__Request *request)
{
    g_autofree OwnedFrame *owned =
        link->observer ? owned_frame_pack(FRAME_OPEN, 0, &request->base) : NULL;
    Agent__Request *seen = owned ? frame_unpack(&owned->frame, request->base.descriptor) : NULL;
    if (!seen)
        return NULL;
    Observation *observation = link->observer->request(link, seen, link->observer_data);
    agent__request__free_unpacked(seen, NULL);
    return observation;
}

void observation_send(Observation *observation, const ProtobufCMessage *message)
{
    if (!observation || !observation->sent || !message)
        return;
    g_autofree OwnedFrame *owned = owned_frame_pack(FRAME_MESSAGE, 0, message);
    if (owned)
        observation->sent(observation, &owned->frame);
}

void observation_receive(Observation *observation, const Frame *message)
{
    if (observation && observation->received)
        observation->received(observation, message);
}

void observation_end(Observation **observation, const GError *error)
{
    Observation *ending = g_steal_pointer(observation);
    if (ending)
        ending->ended(ending, error);
}

void observation_cancel(Observation **observation)
{
    if (!*observation)
        return;
    g_autoptr(GError) error = NULL;
    fail(&error, TINE_ERROR_CANCELLED, "the call was cancelled");
    observation_end(observation, error);
}

/* Channels */

pthread_mutex_t *link_mutex(Link *link)
{
    return &link->mutex;
}

bool link_fail_lost(const Link *link, GError **error)
{
    return fail(error, TINE_ERROR_UNAVAILABLE, "%s", link->end_reason);
}

bool link_get_session(const Link *link, uint64_t *session, GError **error)
{
    *session = link->synchronised ? link->hello.session : 0;
    return link->attached || link_fail_lost(link, error);
}

void link_await_change(Link *link, Task *task, int64_t deadline_us)
{
    condition_wait(&link->changed, &link->mutex, task, deadline_us);
}

Channel *link_open_channel(Link *link, const Agent__Request *request, GError **error)
{
    if (!link->attached) {
        link_fail_lost(link, error);
        return NULL;
    }
    OwnedFrame *owned = owned_frame_pack(FRAME_OPEN, 0, &request->base);
    if (!owned) {
        fail(error, TINE_ERROR_INVALID, "the request is larger than the %d KiB that a VM accepts",
             FRAME_PAYLOAD_MAX / 1024);
        return NULL;
    }
    Channel *channel = session_open(link->session, owned);
    if (!channel) {
        fail(error, TINE_ERROR_EXHAUSTED,
             "the VM has too many calls and connections open (at most %d)", SESSION_CHANNELS_MAX);
        return NULL;
    }
    link_schedule(link);
    return channel;
}

bool link_has_spare_room(Link *link)
{
    LOCK_SCOPE(&link->mutex);
    return session_count_open(link->session) < SESSION_CHANNELS_MAX - RESERVED_CHANNELS;
}

/* The socket and the session */

static uint64_t random_token(void)
{
    uint64_t token;
    if (getrandom(&token, sizeof token, 0) != sizeof token)
        g_error("cannot read random bytes: %s", g_strerror(errno));
    return token;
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
    condition_broadcast(&link->changed);
    link_schedule(link);
}

static void link_restart_session(Link *link, const char *reason)
{
    g_free(link->end_reason);
    link->end_reason = g_strdup(reason);
    session_restart(link->session);
    link->hello.session = random_token();
    link->hello.resume = false;
    link_resynchronise(link);
}

static void link_send_hello(Link *link)
{
    int64_t now_us = g_get_monotonic_time();
    if (link->synchronised || now_us < link->next_hello_us)
        return;
    outbox_send_handshake(link->outbox, FRAME_HELLO, &link->hello.base);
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
        condition_broadcast(&link->changed);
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
    /* Bounded, since a handler may mark its channel as changed again. */
    for (int i = 0; i < SESSION_CHANNELS_MAX && session_has_changed(link->session); i++) {
        ChannelOwner *owner = channel_owner(session_next_changed(link->session));
        if (owner)
            owner->dispatch(owner);
        else
            condition_broadcast(&link->changed);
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
        link_send_hello(link);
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
    g_free(link->end_reason);
    g_ptr_array_unref(link->waiters);
    pthread_mutex_destroy(&link->mutex);
}

Link *link_new(GMainContext *context)
{
    static GSourceFuncs functions = {.dispatch = link_dispatch, .finalize = link_finalize};
    Link *link = (Link *)g_source_new(&functions, sizeof *link);
    link->context = g_main_context_ref(context ? context : g_main_context_default());
    atomic_init(&link->references, 1);
    pthread_mutex_init(&link->mutex, NULL);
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

void link_close_keeping_session(Link *link)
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
    link_schedule(link);
}

uint32_t link_agent_revision(Link *link)
{
    LOCK_SCOPE(&link->mutex);
    return link->agent_revision;
}
