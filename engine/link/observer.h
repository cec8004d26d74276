/* Lets the audit record see every request on a link, whoever makes it. An observer sees messages
 * as the agent does, even if they were made from their equivalents in tine.v1. */
#pragma once

#include "engine/link/link.h"
#include "guest-agent/wire/frame.h"

/* Follows one stream or call. Put it first in a larger struct. The functions run one at a time, and
 * may hold the link's lock, so they must not block or use the link. The first two may be NULL. */
typedef struct Observation Observation;
struct Observation {
    void (*sent)(Observation *observation, const Frame *message);
    void (*received)(Observation *observation, const Frame *message);
    /* The last call. A stream that the host gave up ends with TINE_ERROR_CANCELLED. */
    void (*ended)(Observation *observation, const GError *error);
};

typedef struct {
    /* A request is about to be sent. The same restrictions apply. Returns NULL to ignore it. */
    Observation *(*request)(Link *link, const Agent__Request *request, void *data);
    /* The agent has answered on a new session or socket. On the loop, and free to open streams. */
    void (*connected)(Link *link, void *data);
    /* The link is being freed. */
    GDestroyNotify release;
} LinkObserver;

/* At most once for a link. `observer` must outlive it. */
void link_set_observer(Link *link, const LinkObserver *observer, void *data);
