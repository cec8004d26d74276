/* How an intercepted connection ended. A pair of Unix sockets joins the gateway to the interceptor,
 * and has no reset. So either side says here why it closes its socket, before it does. */
#pragma once

#include <glib.h>

typedef enum {
    ENDING_ORDERLY, /* or there has been none */
    ENDING_RESET,   /* what was sent before it still counts */
    ENDING_CUT,     /* by the gateway, as for a new policy: nothing more may reach the server */
} Ending;

/* Counted with g_atomic_rc_box_acquire() and g_atomic_rc_box_release(). */
typedef _Atomic Ending SharedEnding;
