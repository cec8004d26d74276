/* Moves bytes between a socket and an nghttp2 session, on a GMainContext. Only that context's
 * thread may call, and nothing blocks. It knows nothing of gRPC. */
#pragma once

#include <glib.h>
#include <nghttp2/nghttp2.h>
#include <stdbool.h>

typedef struct Http2Socket Http2Socket;

typedef struct {
    /* Runs between reading and writing: whenever bytes have moved, and after http2_socket_wake().
     */
    void (*work)(void *data);
    /* The socket is closed, and the session is no longer used. `work` still runs when woken. */
    void (*closed)(void *data);
} Http2SocketHandlers;

/* Takes over `fd`, and borrows `session`. */
Http2Socket *http2_socket_new(int fd, nghttp2_session *session, GMainContext *context,
                              const Http2SocketHandlers *handlers, void *data);

/* May be called from `work`. */
void http2_socket_free(Http2Socket *socket);

/* Has `work` run soon, and sends what the session has queued. */
void http2_socket_wake(Http2Socket *socket);
