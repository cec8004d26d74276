/* An HTTP/2 session's socket, on a GMainContext: the only part of the transport that does I/O, and
 * so the place for TLS. It knows nothing of gRPC. */
#pragma once

#include <glib.h>
#include <nghttp2/nghttp2.h>
#include <stdbool.h>

typedef struct Wire Wire;

typedef struct {
    /* Runs between reading and writing: whenever bytes have moved, and after wire_wake(). */
    void (*work)(void *data);
    /* The socket is closed, and the session is no longer used. `work` still runs when woken. */
    void (*closed)(void *data);
} WireHandlers;

/* Takes over `fd`, and borrows `session`. */
Wire *wire_new(int fd, nghttp2_session *session, GMainContext *context,
               const WireHandlers *handlers, void *data);

/* May be called from `work`. */
void wire_free(Wire *wire);

/* There is work to do, or something to send. */
void wire_wake(Wire *wire);
