/* A guest's TCP connection to a host that it has secrets for. HTTP and HTTPS requests get the real
 * values in place of the placeholders in their headers. Anything else passes through untouched. */
#pragma once

#include <sys/socket.h>

#include "engine/audit/audit.h"
#include "engine/network/secrets/ending.h"
#include "engine/network/secrets/vault.h"

enum {
    /* No secret goes there without TLS, whatever its binding. */
    HTTPS_PORT = 443
};

typedef struct {
    int guest_fd;  /* a Unix stream socket that carries the guest's side */
    int server_fd; /* connected, to an address that the policy allows */
    const char *host;
    uint16_t port;
    const char *const *secret_names;      /* those bound to this host; ends with NULL */
    const char *const *names_without_tls; /* those of them that plain HTTP may carry */
    Trail *trail;
} Interception;

/* Takes both descriptors, copies the rest, and serves the connection on the vault's own thread. It
 * connects nowhere else, and ends when either socket does. Any thread may call; does not block.
 * The caller releases the result. */
SharedEnding *interceptor_serve(Vault *vault, const Interception *interception);
