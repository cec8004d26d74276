/* What the files of this folder share. */
#pragma once

#include <stdatomic.h>

#include "cow-store/base/scope.h"
#include "engine/link/observer.h"
#include "engine/link/sleep.h"
#include "guest-agent/wire/session.h"

/* What a stream asks of a guest that would sleep. */
typedef enum {
    NEED_NOTHING, /* a connection that is quiet, or a stream that has ended */
    NEED_ANSWER,  /* a connection on which the host has spoken last, or has closed */
    NEED_GUEST,   /* a call */
    NEED_COUNT,
} Need;

struct Link {
    GSource source;
    GMainContext *context;
    atomic_uint references;

    /* Guards all that follows, every channel, and each read and write of the socket. It is never
     * held during a handler. */
    pthread_mutex_t mutex;
    /* Broadcast when a blocking call may have news. */
    pthread_cond_t changed;

    bool attached;
    unsigned holds;
    int fd; /* -1 once the socket has closed, though the link may still be attached */
    void *poll_tag;
    GIOCondition polled;

    FrameDecoder *decoder;
    Outbox *outbox;
    Session *session;
    char *loss; /* why the latest session ended */

    Agent__Hello hello;
    bool synchronised;
    uint32_t agent_revision;
    int64_t next_hello_us;
    int64_t hello_interval_us;

    const LinkObserver *observer;
    void *observer_data;
    bool newly_connected; /* and the observer has not been told */

    int needs[NEED_COUNT]; /* how many streams have each, but the first */
    int64_t used_us;
    bool asleep;
    bool dozing;
    bool wanted;
    GPtrArray *waiters; /* GSources, for the answer to the bell */
    LinkWakeFunc bell;
    void *bell_data;
};

/* These need the mutex. */

/* Has the loop look at the link soon. */
void link_wake(Link *link);

/* Notes use that needs the guest. */
void link_use(Link *link);

/* Waits for `changed`, until a monotonic time at the latest, and briefly enough to watch a Task. */
void link_await_news(Link *link, int64_t deadline_us);

/* The channel has no owner, which is how a blocking call's differs from a stream's. */
Channel *link_open_channel(Link *link, const Agent__Request *request, GError **error);

/* Loop thread. Runs the stream's handlers, and lets go of the mutex around each. */
void link_stream_dispatch(LinkStream *stream);

/* The same for the observer's `connected`, if that is due. */
void link_announce_connection(Link *link);

/* NULL if nobody wants to know. */
Observation *observation_begin(Link *link, const Agent__Request *request);

/* These do not need the mutex, and do nothing without an observation. */

void observation_send(Observation *observation, const ProtobufCMessage *message);
void observation_receive(Observation *observation, const Frame *message);
void observation_end(Observation **observation, const GError *error);
