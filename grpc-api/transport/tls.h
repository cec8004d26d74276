/* What both ends of a connection over TCP do alike. Calls block. */
#pragma once

#include <openssl/ssl.h>

#include "cow-store/base/error.h"

/* HTTP/2, as ALPN lists it. */
#define TLS_PROTOCOL "\2h2"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(SSL, SSL_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SSL_CTX, SSL_CTX_free)

SSL_CTX *tls_context_new(const SSL_METHOD *method);

/* For a handshake on `fd`, which stays the caller's. One that is silent for long fails. */
SSL *tls_new(SSL_CTX *context, int fd);

/* Carries bytes each way between a connection that has shaken hands and a socket, until either
 * ends. SIGPIPE must not be fatal. */
void tls_pump(SSL *tls, int inside_fd);

/* The first of this thread's errors from OpenSSL, which are then forgotten. */
const char *tls_reason(void);
