/* A TCP port that speaks only TLS. Each connection has a thread, which shakes hands and then passes
 * the plain bytes through a pair of sockets. For the loop thread. */
#pragma once

#include "cow-store/base/error.h"
#include "engine/host/io/listener.h"

typedef struct TlsPort TlsPort;

/* `accepted` runs on `loop`, with the plain end, and may still do so after the port is freed. The
 * two files are PEM, and may be the same. */
TlsPort *tls_port_open(const char *address, const char *certificate_path, const char *key_path,
                       GMainContext *loop, ListenerAcceptFunc accepted, void *data, GError **error);

/* With the port that it got. */
const char *tls_port_address(const TlsPort *port);

/* Frees the address for another process. Connections go on. */
void tls_port_stop_listening(TlsPort *port);

/* Blocks: it gives the connections a moment to send their last bytes. */
void tls_port_free(TlsPort *port);
