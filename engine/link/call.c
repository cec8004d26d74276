/* Calls that block a worker thread, while the loop thread does their I/O. */
#include <sys/random.h>

#include "cow-store/base/scope.h"
#include "engine/link/channel.h"
#include "engine/link/reply.h"

enum {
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

/* With the mutex. Returns when something may have changed. */
static bool call_wait(const Call *call, GError **error)
{
    if (!task_check(call->task, error))
        return false;
    int64_t now_us = g_get_monotonic_time();
    if (now_us >= call->deadline_us)
        return fail(error, TINE_ERROR_TIMEOUT, "the VM's agent did not answer within %g s",
                    call->timeout_ms / 1000.0);
    link_await_change(call->link, call->task, call->deadline_us);
    return true;
}

/* With the mutex. Returns the channel's one message, once it has ended successfully. */
static OwnedFrame *call_await_reply(const Call *call, Channel *channel, GError **error)
{
    g_autofree OwnedFrame *reply = NULL;
    while (channel_state(channel) != CHANNEL_LOST) {
        g_autofree OwnedFrame *owned = channel_take(channel);
        if (!owned) {
            if (!call_wait(call, error))
                return NULL;
        } else if (owned->frame.type == FRAME_MESSAGE && !reply) {
            reply = g_steal_pointer(&owned);
        } else if (owned->frame.type == FRAME_END && !reply_check_status(&owned->frame, error)) {
            return NULL;
        } else if (owned->frame.type == FRAME_END && reply) {
            return g_steal_pointer(&reply);
        } else {
            fail(error, TINE_ERROR_FAILED, "the VM's agent did not send exactly one reply");
            return NULL;
        }
    }
    link_fail_lost(call->link, error);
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
    LOCK_SCOPE(link_mutex(call->link));
    Channel *channel = link_open_channel(call->link, request, error);
    if (!channel)
        return NULL;
    if (upload)
        channel_send_all(channel, upload);
    Observation *observation = observation_begin(call->link, request);
    GError *failure = NULL;
    g_autofree OwnedFrame *reply = call_await_reply(call, channel, &failure);
    if (reply)
        observation_receive(observation, &reply->frame);
    observation_end(&observation, failure);
    if (failure)
        g_propagate_error(error, failure);
    channel_release(channel);
    link_schedule(call->link);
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
    LOCK_SCOPE(link_mutex(call->link));
    while (link_get_session(call->link, session, error)) {
        if (*session != 0 && *session != unwanted)
            return true;
        if (!call_wait(call, error))
            return false;
    }
    return false;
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
    return call_await_session(&call, 0, &(uint64_t){0}, error);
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
           call_await_session(&call, old_session, &(uint64_t){0}, error);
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
    if (!call_await_session(&call, 0, &(uint64_t){0}, error))
        return false;
    for (bool on_time = false; !on_time;) {
        if (!call_prepare(&call, &prepare, preparation, &on_time, error))
            return false;
        agent__prepare__init(&prepare);
    }
    return true;
}

/* Blocking streams */

struct BlockingStream {
    Link *link;
    Task *task;
    Channel *channel;
    Observation *observation;
    const ProtobufCMessageDescriptor *reply_type;
    ProtobufCMessage *latest;
};

BlockingStream *blocking_stream_open(Link *link, const Agent__Request *request,
                                     const ProtobufCMessageDescriptor *reply_type, Task *task,
                                     GError **error)
{
    LOCK_SCOPE(link_mutex(link));
    Channel *channel = link_open_channel(link, request, error);
    if (!channel)
        return NULL;
    BlockingStream *stream = g_new(BlockingStream, 1);
    *stream =
        (BlockingStream){link, task, channel, observation_begin(link, request), reply_type, NULL};
    return stream;
}

void blocking_stream_free(BlockingStream *stream)
{
    observation_cancel(&stream->observation);
    protobuf_c_message_free_unpacked(stream->latest, NULL);

    LOCK_SCOPE(link_mutex(stream->link));
    channel_release(stream->channel);
    link_schedule(stream->link);
    g_free(stream);
}

/* With the mutex. */
static bool check_session(const BlockingStream *stream, GError **error)
{
    if (channel_state(stream->channel) == CHANNEL_LOST)
        return link_fail_lost(stream->link, error);
    return task_check(stream->task, error);
}

/* Sets `*has_ended` instead of sending, if it has. */
static bool send_when_writable(BlockingStream *stream, const ProtobufCMessage *message,
                               bool *has_ended, GError **error)
{
    Channel *channel = stream->channel;
    LOCK_SCOPE(link_mutex(stream->link));
    while (check_session(stream, error)) {
        *has_ended = channel_state(channel) != CHANNEL_OPEN;
        if (*has_ended)
            return true;
        if (channel_is_writable(channel)) {
            link_schedule(stream->link);
            return channel_send(channel, FRAME_MESSAGE, message) ||
                   fail(error, TINE_ERROR_INVALID, "a message is too large for a VM");
        }
        link_await_change(stream->link, stream->task, TIME_NEVER);
    }
    return false;
}

bool blocking_stream_send(BlockingStream *stream, const ProtobufCMessage *message, GError **error)
{
    bool has_ended = false;
    observation_send(stream->observation, message);
    if (!send_when_writable(stream, message, &has_ended, error))
        return false;
    return !has_ended || (blocking_stream_finish(stream, error) &&
                          fail(error, TINE_ERROR_FAILED, "the VM's agent ended the call early"));
}

/* Tells the guest that the host will send no more. */
static void blocking_stream_close(BlockingStream *stream)
{
    LOCK_SCOPE(link_mutex(stream->link));
    channel_send(stream->channel, FRAME_CLOSE, NULL);
    link_schedule(stream->link);
}

static OwnedFrame *take_frame(BlockingStream *stream, GError **error)
{
    LOCK_SCOPE(link_mutex(stream->link));
    while (check_session(stream, error)) {
        g_autofree OwnedFrame *owned = channel_take(stream->channel);
        if (!owned) {
            link_await_change(stream->link, stream->task, TIME_NEVER);
        } else if (owned->frame.type != FRAME_CLOSE) {
            link_schedule(stream->link); /* to send the credit */
            return g_steal_pointer(&owned);
        }
    }
    return NULL;
}

bool blocking_stream_receive(BlockingStream *stream, const void **message, GError **error)
{
    protobuf_c_message_free_unpacked(g_steal_pointer(&stream->latest), NULL);
    *message = NULL;
    g_autofree OwnedFrame *owned = take_frame(stream, error);
    if (!owned)
        return false;
    if (owned->frame.type == FRAME_END) {
        GError *failure = NULL;
        bool succeeded = reply_check_status(&owned->frame, &failure);
        observation_end(&stream->observation, failure);
        if (!succeeded)
            g_propagate_error(error, failure);
        return succeeded;
    }
    *message = stream->latest = reply_unpack(&owned->frame, stream->reply_type, error);
    if (*message)
        observation_receive(stream->observation, &owned->frame);
    return *message != NULL;
}

bool blocking_stream_finish(BlockingStream *stream, GError **error)
{
    blocking_stream_close(stream);
    const void *message;
    do
        if (!blocking_stream_receive(stream, &message, error))
            return false;
    while (message);
    return true;
}
