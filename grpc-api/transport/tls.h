/* TLS, as both a client and a server use it. Calls block; any thread may make them. */
#pragma once

#include <openssl/ssl.h>

#include "cow-store/base/error.h"

/* HTTP/2, as ALPN lists it. */
#define TLS_PROTOCOL "\2h2"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(SSL, SSL_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SSL_CTX, SSL_CTX_free)

SSL_CTX *tls_context_new(const SSL_METHOD *method);

/* For a handshake on `fd`, which stays the caller's. It fails if the peer is silent for 30 s. */
SSL *tls_new(SSL_CTX *context, int fd);

/* After the handshake: copies bytes each way between the connection and a plain socket, until
 * either ends. SIGPIPE must not be fatal. */
void tls_pump(SSL *tls, int plain_fd);

/* The first of this thread's errors from OpenSSL, which are then forgotten. */
const char *tls_reason(void);
