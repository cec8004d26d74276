/* A link knows how long its guest has gone unused, and rings a bell when one that sleeps is wanted.
 *
 * A link is *asleep* while its VM is suspended, or about to be: a new connection waits, and rings.
 * It may also be *dozing*. Its session then outlasts the guest's process, with every stream in it,
 * and any use rings. So nothing need keep a call from starting as an idle VM is suspended: the call
 * stands still until the VM has been woken.
 *
 * Any thread may call, unless it says otherwise, and nothing blocks. */
#pragma once

#include "engine/link/link.h"

/* `bell` holds the link's lock, so it must not block or use the link. NULL takes it away. */
typedef void (*LinkWakeFunc)(void *data);
void link_set_wake_handler(Link *link, LinkWakeFunc bell, void *data);

/* Since the last use. A stream uses the link for as long as it is open. */
int64_t link_idle_us(Link *link);

/* Loop thread. For a connection, which is use only while it has traffic, and for a minute more if
 * the host has spoken last or has closed its side. */
void link_stream_allow_idling(LinkStream *stream);

/* For use that does not cross the link. It rings no bell. */
void link_note_use(Link *link);

/* Waking it answers the bell, and lets all that waited go on. */
void link_set_asleep(Link *link, bool asleep);

/* Makes it doze, unless it has been idle for less than `idle_us`. A detach ends that. */
bool link_doze(Link *link, int64_t idle_us);

/* Closes the socket of a guest that was captured under the present hold, and keeps the session for
 * a link_attach() with LINK_CONTINUE. */
void link_park(Link *link);

/* Whether the bell has rung, and has had no answer. */
bool link_wake_is_requested(Link *link);

/* The other answer: it stays asleep, and all that waited fails, with `reason`. */
void link_refuse_wake(Link *link, const char *reason);

/* Whether a new connection, or the bytes of one that is open, may go to the guest now. If not, the
 * bell rings, and its answer sets the ready time of `waiter`, which then goes on regardless. */
bool link_admit_connection(Link *link, GSource *waiter);
bool link_admit_traffic(Link *link, GSource *waiter);
