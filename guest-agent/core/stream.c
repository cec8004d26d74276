#include "guest-agent/core/stream.h"

#include <string.h>

#include "guest-agent/core/scope.h"

const Agent__Empty empty_message = AGENT__EMPTY__INIT;

bool stream_is_open(const Stream *stream)
{
    return channel_state(stream->channel) == CHANNEL_OPEN;
}

bool stream_is_cancelled(const Stream *stream)
{
    return channel_state(stream->channel) == CHANNEL_CANCELLED;
}

static void stream_run(void *data)
{
    Stream *stream = data;
    if (stream_is_open(stream) || stream->outlives_host)
        stream->step(stream);
    else
        stream_finish(stream, NULL);
}

Stream *stream_new(Channel *channel, Job *flush)
{
    Stream *stream = allocated(malloc(sizeof *stream));
    *stream = (Stream){.job = {stream_run, stream}, .channel = channel, .flush = flush};
    channel_set_owner(channel, stream);

    scoped_memory OwnedFrame *opening = channel_take(channel);
    if (opening)
        stream->request = frame_unpack(&opening->frame, &agent__request__descriptor);
    return stream;
}

static void stream_drop_received(Stream *stream)
{
    protobuf_c_message_free_unpacked(stream->received, NULL);
    stream->received = NULL;
}

Received stream_receive(Stream *stream, const ProtobufCMessageDescriptor *type,
                        const void **message, Failure *failure)
{
    stream_drop_received(stream);
    scoped_memory OwnedFrame *owned = channel_take(stream->channel);
    if (owned && owned->frame.type == FRAME_CLOSE)
        stream->input_closed = true;
    if (stream->input_closed)
        return RECEIVED_CLOSE;
    if (!owned)
        return RECEIVED_NOTHING;

    job_wake(stream->flush); /* for the credit */
    stream->received = frame_unpack(&owned->frame, type);
    if (!stream->received) {
        failure_set(failure, AGENT__CODE__CODE_INVALID, "malformed %s", type->short_name);
        return RECEIVED_FAILURE;
    }
    *message = stream->received;
    return RECEIVED_MESSAGE;
}

static void stream_send_frame(Stream *stream, FrameType type, const ProtobufCMessage *message)
{
    bool fits = channel_send(stream->channel, type, message);
    assert(fits);
    (void)fits;
    job_wake(stream->flush);
}

void stream_send(Stream *stream, const ProtobufCMessage *message)
{
    stream_send_frame(stream, FRAME_MESSAGE, message);
}

bool stream_is_writable(const Stream *stream)
{
    return channel_is_writable(stream->channel);
}

void stream_close_output(Stream *stream)
{
    stream_send_frame(stream, FRAME_CLOSE, NULL);
}

void stream_finish(Stream *stream, const Failure *failure)
{
    Agent__Status status = AGENT__STATUS__INIT;
    if (failure) {
        status.code = failure->code;
        status.message.data = (uint8_t *)failure->message;
        status.message.len = strlen(failure->message);
    }
    stream_send_frame(stream, FRAME_END, &status.base);

    if (stream->free_state)
        stream->free_state(stream);
    job_forget(&stream->job);
    channel_release(stream->channel);
    stream_drop_received(stream);
    agent__request__free_unpacked(stream->request, NULL);
    free(stream);
}

void stream_reply(Stream *stream, const ProtobufCMessage *message)
{
    stream_send(stream, message);
    stream_finish(stream, NULL);
}

bool bytes_drain(ProtobufCBinaryData *rest, int fd)
{
    while (rest->len > 0) {
        ssize_t written = write(fd, rest->data, rest->len);
        if (written < 0)
            return false;
        rest->data += written;
        rest->len -= written;
    }
    return true;
}
