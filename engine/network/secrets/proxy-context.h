/* What a vault's intercepted connections share: their thread, and the settings of their TLS. */
#pragma once

#include "engine/network/secrets/authority.h"

typedef struct ProxyContext ProxyContext;

/* The thread starts with the first connection. Freeing ends those that remain, and blocks. */
ProxyContext *proxy_context_new(void);
void proxy_context_free(ProxyContext *context);

/* Takes over a connection, to dispatch it on the thread. Any thread may call. */
void proxy_context_attach(ProxyContext *context, GSource *connection);

/* The rest is for that thread. */

/* For mask_new(). */
GHashTable *proxy_context_cut_values(ProxyContext *context);

/* A TLS server with a certificate for `host`. Its handshake fails with a client that rules out
 * HTTP/1.1. */
SSL *proxy_context_new_tls_server(ProxyContext *context, Authority *authority, const char *host,
                                  GError **error);

/* A TLS client whose handshake fails unless the server proves to be `host`. */
SSL *proxy_context_new_tls_client(ProxyContext *context, const char *host, GError **error);
