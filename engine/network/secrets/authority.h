/* A home's certificate authority, which its guests trust. */
#pragma once

#include "engine/network/secrets/openssl.h"

typedef struct Authority Authority;

/* Reads the key and certificate at `path`, or makes them there. Blocks. */
Authority *authority_open(const char *path, GError **error);
void authority_free(Authority *authority);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Authority, authority_free)

/* In PEM. Any thread may call these two. */
const char *authority_certificate(const Authority *authority);
uint32_t authority_subject_hash(const Authority *authority);

/* Gives `session` a key, and a certificate for `host`, a name or an address. One thread only. */
bool authority_issue(Authority *authority, SSL *session, const char *host, GError **error);
