/* A TCP port that speaks only TLS. Each connection has a thread, which does the handshake and then
 * passes the plain bytes through a pair of sockets. For the loop thread. */
#pragma once

#include "cow-store/base/error.h"
#include "engine/host/io/listener.h"

typedef struct TlsListener TlsListener;

/* `accepted` runs on `loop`, with the plain end, and may still do so after the listener is freed.
 * The two files are PEM, and may be the same. */
TlsListener *tls_listener_open(const char *address, const char *certificate_path,
                               const char *key_path, GMainContext *loop,
                               ListenerAcceptFunc accepted, void *data, GError **error);

/* HOST:PORT, with the port that was really bound. */
const char *tls_listener_address(const TlsListener *listener);

/* Frees the address for another process. Connections go on. */
void tls_listener_stop(TlsListener *listener);

/* Blocks: it gives the connections a moment to send their last bytes. */
void tls_listener_free(TlsListener *listener);
