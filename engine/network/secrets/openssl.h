/* OpenSSL, with cleanup by scope and its errors as ours. */
#pragma once

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "cow-store/base/error.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(BIO, BIO_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SSL, SSL_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(X509, X509_free)

/* Why the last call failed. It empties this thread's queue of errors. */
static inline const char *openssl_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return reason ? reason : "OpenSSL gives no reason";
}
