/* Streams, which turn the changes of a channel into callbacks on the loop thread. */
#include "cow-store/base/scope.h"
#include "engine/link/channel.h"
#include "engine/link/reply.h"

struct LinkStream {
    ChannelOwner owner;
    Link *link;
    Channel *channel; /* NULL once it has ended or been freed */
    const ProtobufCMessageDescriptor *reply_type;
    const LinkStreamHandlers *handlers;
    void *data;
    Observation *observation;

    Need need;
    bool may_idle;
    bool host_closed; /* so the guest still has to close its side, whatever else it sends */
    bool paused;
    bool awaits_writable;
    GError *error; /* ends the stream at its next dispatch */
    bool dispatching;
    bool freed; /* during a dispatch, which then frees it */
};

/* With the mutex. */
static void stream_set_need(LinkStream *stream, Need need)
{
    link_change_need(stream->link, stream->need, need);
    stream->need = need;
}

void link_stream_allow_idling(LinkStream *stream)
{
    LOCK_SCOPE(link_mutex(stream->link));
    stream->may_idle = true;
    stream_set_need(stream, NEED_NOTHING);
}

static void stream_release_channel(LinkStream *stream)
{
    LOCK_SCOPE(link_mutex(stream->link));
    stream_set_need(stream, NEED_NOTHING);
    g_clear_pointer(&stream->channel, channel_release);
    link_schedule(stream->link);
}

void link_stream_free(LinkStream *stream)
{
    observation_cancel(&stream->observation);
    stream_release_channel(stream);
    stream->freed = true;
    if (stream->dispatching)
        return;
    link_unref(stream->link);
    g_clear_error(&stream->error);
    g_free(stream);
}

static void stream_end(LinkStream *stream)
{
    stream_release_channel(stream);
    observation_end(&stream->observation, stream->error);
    stream->handlers->ended(stream->error, stream->data);
}

static OwnedFrame *stream_take(LinkStream *stream)
{
    LOCK_SCOPE(link_mutex(stream->link));
    if (!stream->error && channel_state(stream->channel) == CHANNEL_LOST)
        link_fail_lost(stream->link, &stream->error);
    OwnedFrame *owned = stream->paused || stream->error ? NULL : channel_take(stream->channel);
    if (!owned)
        return NULL;
    /* An empty message only says that the port has accepted. */
    bool is_answer = owned->frame.type != FRAME_MESSAGE || owned->frame.size > 0;
    if (stream->may_idle && is_answer && !stream->host_closed)
        stream_set_need(stream, NEED_NOTHING);
    link_use(stream->link);
    return owned;
}

static void stream_deliver(LinkStream *stream, const Frame *frame)
{
    if (frame->type == FRAME_END) {
        reply_check_status(frame, &stream->error);
        stream_end(stream);
    } else if (frame->type == FRAME_MESSAGE) {
        ProtobufCMessage *message = reply_unpack(frame, stream->reply_type, &stream->error);
        if (message) {
            observation_receive(stream->observation, frame);
            stream->handlers->message(message, stream->data);
            protobuf_c_message_free_unpacked(message, NULL);
        }
    } else if (stream->handlers->closed) {
        stream->handlers->closed(stream->data);
    }
}

static void stream_run_handlers(LinkStream *stream)
{
    while (stream->channel) {
        g_autofree OwnedFrame *owned = stream_take(stream);
        if (!owned)
            break;
        stream_deliver(stream, &owned->frame);
    }
    if (stream->channel && stream->error) {
        stream_end(stream);
    } else if (stream->awaits_writable && link_stream_is_writable(stream)) {
        stream->awaits_writable = false;
        if (stream->handlers->writable)
            stream->handlers->writable(stream->data);
    }
}

static void stream_dispatch(ChannelOwner *owner)
{
    LinkStream *stream = (LinkStream *)owner;
    pthread_mutex_t *mutex = link_mutex(stream->link);
    pthread_mutex_unlock(mutex);
    stream->dispatching = true;
    stream_run_handlers(stream);
    stream->dispatching = false;
    if (stream->freed)
        link_stream_free(stream);
    pthread_mutex_lock(mutex);
}

LinkStream *link_open(Link *link, const Agent__Request *request,
                      const ProtobufCMessageDescriptor *reply_type,
                      const LinkStreamHandlers *handlers, void *data, GError **error)
{
    LOCK_SCOPE(link_mutex(link));
    Channel *channel = link_open_channel(link, request, error);
    if (!channel)
        return NULL;

    LinkStream *stream = g_new(LinkStream, 1);
    *stream = (LinkStream){
        .owner = {stream_dispatch},
        .link = link_ref(link),
        .channel = channel,
        .reply_type = reply_type,
        .handlers = handlers,
        .data = data,
        .observation = observation_begin(link, request),
        .awaits_writable = !channel_is_writable(channel),
    };
    channel_set_owner(channel, stream);
    stream_set_need(stream, NEED_GUEST);
    link_use(link);
    return stream;
}

static void stream_send_frame(LinkStream *stream, FrameType type, const ProtobufCMessage *message)
{
    if (!stream->channel || stream->error)
        return;
    observation_send(stream->observation, message);
    LOCK_SCOPE(link_mutex(stream->link));
    if (!channel_send(stream->channel, type, message)) {
        fail(&stream->error, TINE_ERROR_INVALID,
             "a message is larger than the %d KiB that a VM accepts", FRAME_PAYLOAD_MAX / 1024);
        channel_mark_changed(stream->channel);
    }
    stream->awaits_writable |= !channel_is_writable(stream->channel);
    stream->host_closed |= type == FRAME_CLOSE;
    if (stream->may_idle)
        stream_set_need(stream, NEED_ANSWER);
    link_use(stream->link);
    link_schedule(stream->link);
}

void link_stream_send(LinkStream *stream, const ProtobufCMessage *message)
{
    stream_send_frame(stream, FRAME_MESSAGE, message);
}

void link_stream_close(LinkStream *stream)
{
    stream_send_frame(stream, FRAME_CLOSE, NULL);
}

bool link_stream_is_writable(LinkStream *stream)
{
    LOCK_SCOPE(link_mutex(stream->link));
    bool writable = stream->channel && !stream->error && channel_is_writable(stream->channel);
    /* Other streams can fill the link, so it may not have been a send that blocked this one. */
    stream->awaits_writable |= !writable;
    return writable;
}

void link_stream_set_paused(LinkStream *stream, bool paused)
{
    bool resumes = stream->paused && !paused;
    stream->paused = paused;
    if (resumes && stream->channel) {
        LOCK_SCOPE(link_mutex(stream->link));
        channel_mark_changed(stream->channel);
        link_schedule(stream->link);
    }
}
