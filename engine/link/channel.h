/* Direct use of a link's channels, from which call.c and stream.c are built. */
#pragma once

#include <pthread.h>

#include "engine/link/observer.h"
#include "guest-agent/wire/session.h"

/* How a stream affects whether the VM counts as idle. */
typedef enum {
    NEED_NOTHING, /* not at all: a quiet connection, or a stream that has ended */
    NEED_ANSWER,  /* for ANSWER_GRACE_US: a connection on which the host sent last, or closed */
    NEED_GUEST,   /* never idle: a call */
    NEED_COUNT,
} Need;

/* Give this to channel_set_owner(), to be called on the loop whenever the channel has changed. It
 * is called with the mutex, and may release that for a while. */
typedef struct ChannelOwner ChannelOwner;
struct ChannelOwner {
    void (*dispatch)(ChannelOwner *owner);
};

/* Guards the link and all its channels. The functions down to observation_begin() need it. */
pthread_mutex_t *link_mutex(Link *link);

/* Sends `request` on a new channel. Free it with channel_release(). */
Channel *link_open_channel(Link *link, const Agent__Request *request, GError **error);

/* Makes the loop dispatch the link soon. Call it after any change to a channel. */
void link_schedule(Link *link);

/* As condition_wait(), until a channel or the session may have changed. */
void link_await_change(Link *link, Task *task, int64_t deadline_us);

/* The id of the session on which the agent has answered, or 0 if it has yet to. Fails if the link
 * is detached. */
bool link_get_session(const Link *link, uint64_t *session, GError **error);

/* Fails with TINE_ERROR_UNAVAILABLE and the reason why the latest session ended. */
bool link_fail_lost(const Link *link, GError **error);

/* A stream starts and ends with NEED_NOTHING. A change resets the idle time. */
void link_change_need(Link *link, Need from, Need to);

/* Resets the idle time, and requests a wake if the link is dozing. */
void link_use(Link *link);

/* NULL if the link has no observer, or it is not interested. */
Observation *observation_begin(Link *link, const Agent__Request *request);

/* These do nothing with a NULL observation. The last two end it, and clear the pointer. */
void observation_send(Observation *observation, const ProtobufCMessage *message);
void observation_receive(Observation *observation, const Frame *message);
void observation_end(Observation **observation, const GError *error);
void observation_cancel(Observation **observation);
