/* Many channels over one run of numbered frames, each with its own flow control. Host and guest
 * use the same code. It does no I/O and takes no lock, and it checks all that the peer sends. */
#pragma once

#include "guest-agent/wire/outbox.h"

enum {
    PROTOCOL_VERSION = 1,
    /* The engine replaces an agent whose revision is lower. Raise it once in each release that
     * changes what the agent does. */
    AGENT_REVISION = 1,
    /* A channel may send while it has credit, so it can be ahead by this and one message. */
    CHANNEL_WINDOW = 256 * 1024,
    SESSION_CHANNELS_MAX = 1024,
};

typedef enum {
    SESSION_HOST,
    SESSION_GUEST,
} SessionSide;

typedef struct Session Session;
typedef struct Channel Channel;

/* Frames leave through `outbox`. Release every channel before freeing the session. */
Session *session_new(SessionSide side, Outbox *outbox);
void session_free(Session *session);

/* Clears the outbox and starts over. Channels that the peer has not ended are lost. */
void session_restart(Session *session);

/* Takes any frame but those of the handshake. False means that the peer broke the protocol. */
bool session_accept(Session *session, const Frame *frame);

/* Each channel that has changed since it was last returned, then NULL. On the guest's side, a new
 * channel has no owner, and its first frame is the request. */
Channel *session_next_changed(Session *session);
bool session_has_changed(const Session *session);

size_t session_count_open(const Session *session);

/* Host. Takes over a FRAME_OPEN frame. Returns NULL if too much is open or unacknowledged. */
Channel *session_open(Session *session, OwnedFrame *request);

typedef enum {
    CHANNEL_OPEN,
    CHANNEL_ENDED,     /* by the guest; the last of its frames says how */
    CHANNEL_CANCELLED, /* by the host */
    CHANNEL_LOST,      /* with its session */
} ChannelState;

ChannelState channel_state(const Channel *channel);
void channel_set_owner(Channel *channel, void *owner);
void *channel_owner(const Channel *channel);

/* Has session_next_changed() return the channel. */
void channel_mark_changed(Channel *channel);

/* The oldest OPEN, MESSAGE, CLOSE or END frame, or NULL. The caller frees it. Taking a message
 * gives the peer credit. */
OwnedFrame *channel_take(Channel *channel);

/* Queues a MESSAGE, CLOSE or END, or drops it if the channel is not open. Fails only for a message
 * that is too large. */
bool channel_send(Channel *channel, FrameType type, const ProtobufCMessage *message);
bool channel_is_writable(const Channel *channel);

/* Gives the channel up. The host cancels an open one; the guest still sends what it has queued. */
void channel_release(Channel *channel);
