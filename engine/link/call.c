/* Calls that block a worker thread, and the engine's requests that are made of them. */
#include <sys/random.h>

#include "engine/link/link-private.h"
#include "engine/link/reply.h"

enum {
    /* A Task cannot wake a waiter, so it is asked this often. */
    TASK_POLL_US = 50 * 1000,
    ENTROPY_BYTES = 64,
    CLOCK_TOLERANCE_US = 400 * 1000,
};

/* One time limit, for however many round trips. */
typedef struct {
    Link *link;
    Task *task;
    unsigned timeout_ms;
    int64_t deadline_us;
} Call;

static Call call_begin(Link *link, unsigned timeout_ms, Task *task)
{
    return (Call){link, task, timeout_ms, g_get_monotonic_time() + (int64_t)timeout_ms * 1000};
}

void link_await_news(Link *link, int64_t deadline_us)
{
    int64_t until_us = MIN(deadline_us, g_get_monotonic_time() + TASK_POLL_US);
    const struct timespec until = {until_us / G_USEC_PER_SEC, until_us % G_USEC_PER_SEC * 1000};
    pthread_cond_clockwait(&link->changed, &link->mutex, CLOCK_MONOTONIC, &until);
}

/* With the mutex. Returns when there may be news. */
static bool call_wait(const Call *call, GError **error)
{
    if (!task_check(call->task, error))
        return false;
    int64_t now_us = g_get_monotonic_time();
    if (now_us >= call->deadline_us)
        return fail(error, TINE_ERROR_TIMEOUT, "the VM's agent did not answer within %g s",
                    call->timeout_ms / 1000.0);
    link_await_news(call->link, call->deadline_us);
    return true;
}

/* With the mutex. Returns the channel's one message, once it has ended well. */
static Parcel *call_await_reply(const Call *call, Channel *channel, GError **error)
{
    g_autofree Parcel *reply = NULL;
    while (channel_state(channel) != CHANNEL_LOST) {
        g_autofree Parcel *parcel = channel_take(channel);
        if (!parcel) {
            if (!call_wait(call, error))
                return NULL;
        } else if (parcel->frame.type == FRAME_MESSAGE && !reply) {
            reply = g_steal_pointer(&parcel);
        } else if (parcel->frame.type == FRAME_END && !reply_check_status(&parcel->frame, error)) {
            return NULL;
        } else if (parcel->frame.type == FRAME_END && reply) {
            return g_steal_pointer(&reply);
        } else {
            fail(error, TINE_ERROR_FAILED, "the VM's agent did not send exactly one reply");
            return NULL;
        }
    }
    fail(error, TINE_ERROR_UNAVAILABLE, "%s", call->link->loss);
    return NULL;
}

static void channel_send_all(Channel *channel, GBytes *bytes)
{
    size_t size;
    const uint8_t *start = g_bytes_get_data(bytes, &size);
    for (size_t offset = 0; offset < size; offset += LINK_CHUNK_BYTES) {
        Agent__Data chunk = AGENT__DATA__INIT;
        chunk.data.data = (uint8_t *)start + offset;
        chunk.data.len = MIN(size - offset, LINK_CHUNK_BYTES);
        channel_send(channel, FRAME_MESSAGE, &chunk.base);
    }
    channel_send(channel, FRAME_CLOSE, NULL);
}

/* `upload` may be NULL. */
static void *call_exchange(const Call *call, const Agent__Request *request, GBytes *upload,
                           const ProtobufCMessageDescriptor *reply_type, GError **error)
{
    LOCK_SCOPE(&call->link->mutex);
    Channel *channel = link_open_channel(call->link, request, error);
    if (!channel)
        return NULL;
    if (upload)
        channel_send_all(channel, upload);
    Observation *observation = observation_begin(call->link, request);
    GError *failure = NULL;
    g_autofree Parcel *reply = call_await_reply(call, channel, &failure);
    if (reply)
        observation_receive(observation, &reply->frame);
    observation_end(&observation, failure);
    if (failure)
        g_propagate_error(error, failure);
    channel_release(channel);
    link_wake(call->link);
    return reply ? reply_unpack(&reply->frame, reply_type, error) : NULL;
}

/* For the requests that are Empty, and whose reply is of no interest. */
static bool call_plain(const Call *call, Agent__Request__KindCase kind, GBytes *upload,
                       GError **error)
{
    Agent__Empty empty = AGENT__EMPTY__INIT;
    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = kind;
    request.ping = &empty; /* the kinds share a union */
    Agent__Empty *reply = call_exchange(call, &request, upload, &agent__empty__descriptor, error);
    if (!reply)
        return false;
    agent__empty__free_unpacked(reply, NULL);
    return true;
}

/* Waits for the agent to answer on a session other than `unwanted`, and returns which. */
static bool call_await_session(const Call *call, uint64_t unwanted, uint64_t *session,
                               GError **error)
{
    Link *link = call->link;
    LOCK_SCOPE(&link->mutex);
    while (!link->synchronised || link->hello.session == unwanted) {
        if (!link->attached)
            return fail(error, TINE_ERROR_UNAVAILABLE, "%s", link->loss);
        if (!call_wait(call, error))
            return false;
    }
    if (session)
        *session = link->hello.session;
    return true;
}

void *link_call(Link *link, const Agent__Request *request,
                const ProtobufCMessageDescriptor *reply_type, unsigned timeout_ms, Task *task,
                GError **error)
{
    const Call call = call_begin(link, timeout_ms, task);
    return call_exchange(&call, request, NULL, reply_type, error);
}

bool link_ping(Link *link, unsigned timeout_ms, Task *task, GError **error)
{
    const Call call = call_begin(link, timeout_ms, task);
    return call_plain(&call, AGENT__REQUEST__KIND_PING, NULL, error);
}

bool link_await_agent(Link *link, unsigned timeout_ms, Task *task, GError **error)
{
    const Call call = call_begin(link, timeout_ms, task);
    return call_await_session(&call, 0, NULL, error);
}

uint32_t link_agent_revision(Link *link)
{
    LOCK_SCOPE(&link->mutex);
    return link->agent_revision;
}

bool link_await_boot(Link *link, Agent__Sharing sharing, bool *timed_out, unsigned timeout_ms,
                     Task *task, GError **error)
{
    Agent__AwaitBoot await = AGENT__AWAIT_BOOT__INIT;
    await.sharing = sharing;
    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_AWAIT_BOOT;
    request.await_boot = &await;
    Agent__Booted *reply =
        link_call(link, &request, &agent__booted__descriptor, timeout_ms, task, error);
    if (!reply)
        return false;
    *timed_out = reply->timed_out;
    agent__booted__free_unpacked(reply, NULL);
    return true;
}

bool link_power_off(Link *link, unsigned timeout_ms, Task *task, GError **error)
{
    const Call call = call_begin(link, timeout_ms, task);
    return call_plain(&call, AGENT__REQUEST__KIND_POWER_OFF, NULL, error);
}

bool link_replace_agent(Link *link, GBytes *program, unsigned timeout_ms, Task *task,
                        GError **error)
{
    const Call call = call_begin(link, timeout_ms, task);
    uint64_t old_session = 0;
    return call_await_session(&call, 0, &old_session, error) &&
           call_plain(&call, AGENT__REQUEST__KIND_REPLACE, program, error) &&
           call_await_session(&call, old_session, NULL, error);
}

/* Sends `prepare` with the present time, and says whether the guest's clock came out right. */
static bool call_prepare(const Call *call, Agent__Prepare *prepare, Preparation *answer,
                         bool *on_time, GError **error)
{
    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_PREPARE;
    request.prepare = prepare;
    prepare->unix_ns = g_get_real_time() * 1000;
    Agent__Prepared *reply =
        call_exchange(call, &request, NULL, &agent__prepared__descriptor, error);
    if (!reply)
        return false;
    int64_t behind_us = g_get_real_time() - reply->unix_ns / 1000;
    *on_time = ABS(behind_us) <= CLOCK_TOLERANCE_US;
    answer->holds_init = reply->holds_init;
    answer->starts_program |= reply->starts_program;
    agent__prepared__free_unpacked(reply, NULL);
    return true;
}

bool link_prepare(Link *link, Preparation *preparation, unsigned timeout_ms, Task *task,
                  GError **error)
{
    uint8_t entropy[ENTROPY_BYTES];
    if (getrandom(entropy, sizeof entropy, 0) != sizeof entropy)
        return fail_errno(error, "cannot read random bytes");
    Agent__Prepare prepare = AGENT__PREPARE__INIT;
    prepare.entropy = (ProtobufCBinaryData){preparation->reseeds ? sizeof entropy : 0, entropy};
    prepare.tsc_khz = preparation->tsc_khz;
    prepare.event = (char *)preparation->event;
    prepare.hostname = (char *)preparation->hostname;
    prepare.machine_id = (char *)preparation->machine_id;

    /* The time is read only once the agent listens. If the request is still held up, the clock
     * alone is set again, until it is right or the call times out. */
    const Call call = call_begin(link, timeout_ms, task);
    if (!call_await_session(&call, 0, NULL, error))
        return false;
    for (bool on_time = false; !on_time;) {
        if (!call_prepare(&call, &prepare, preparation, &on_time, error))
            return false;
        agent__prepare__init(&prepare);
    }
    return true;
}
