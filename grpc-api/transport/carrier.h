/* An HTTP/2 session's socket, on a GMainContext: the only part of the transport that does I/O.
 * It knows nothing of gRPC. */
#pragma once

#include <glib.h>
#include <nghttp2/nghttp2.h>
#include <stdbool.h>

typedef struct Carrier Carrier;

typedef struct {
    /* Runs between reading and writing: whenever bytes have moved, and after carrier_wake(). */
    void (*work)(void *data);
    /* The socket is closed, and the session is no longer used. `work` still runs when woken. */
    void (*closed)(void *data);
} CarrierHandlers;

/* Takes over `fd`, and borrows `session`. */
Carrier *carrier_new(int fd, nghttp2_session *session, GMainContext *context,
                     const CarrierHandlers *handlers, void *data);

/* May be called from `work`. */
void carrier_free(Carrier *carrier);

/* There is work to do, or something to send. */
void carrier_wake(Carrier *carrier);
