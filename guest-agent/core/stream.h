/* One request from the host, and the messages that follow it. Calls need the loop's lock. */
#pragma once

#include "guest-agent/core/failure.h"
#include "guest-agent/core/loop.h"
#include "guest-agent/wire/session.h"

enum {
    /* Bulk data goes in pieces of this size. */
    STREAM_CHUNK_BYTES = 64 * 1024,
};

typedef struct Stream Stream;

/* Runs on the loop whenever the stream may be able to move on, and must not block. */
typedef void (*StreamStep)(Stream *stream);

struct Stream {
    /* Wake this, or have it watch a descriptor, for another step. */
    Job job;
    StreamStep step;
    Agent__Request *request;
    /* The step's own. `free_state` runs when the stream finishes or the host goes away. */
    void *state;
    void (*free_state)(Stream *stream);
    /* Steps go on after the host has gone, until the stream is finished. */
    bool outlives_host;

    /* Private. */
    Channel *channel;
    Job *flush;
    ProtobufCMessage *received;
    bool input_closed;
};

/* Takes over a new channel. `request` is NULL if it is malformed, and the caller sets `step`.
 * `flush` is woken whenever there may be something to write to the host. */
Stream *stream_new(Channel *channel, Job *flush);

/* Whether the host still listens, and if not, whether that is because it cancelled. */
bool stream_is_open(const Stream *stream);
bool stream_is_cancelled(const Stream *stream);

typedef enum {
    RECEIVED_NOTHING,
    RECEIVED_MESSAGE, /* it lasts until the next call */
    RECEIVED_CLOSE,   /* from then on */
    RECEIVED_FAILURE,
} Received;

Received stream_receive(Stream *stream, const ProtobufCMessageDescriptor *type,
                        const void **message, Failure *failure);

/* Queues the message. Bulk senders ask first whether the stream is writable. */
void stream_send(Stream *stream, const ProtobufCMessage *message);
bool stream_is_writable(const Stream *stream);
void stream_close_output(Stream *stream);

/* Loop thread. Ends the stream, with success if `failure` is NULL, and frees it. */
void stream_finish(Stream *stream, const Failure *failure);

/* Sends the one reply and finishes. */
void stream_reply(Stream *stream, const ProtobufCMessage *message);

extern const Agent__Empty empty_message;

/* Writes `*rest` to a non-blocking `fd`, and advances it. Fails with errno set if any is left. */
bool bytes_drain(ProtobufCBinaryData *rest, int fd);
