/* A guest's TCP connection to a host that it has secrets for. HTTP and HTTPS requests get the real
 * values in place of the placeholders in their headers. Anything else passes through untouched. */
#pragma once

#include <sys/socket.h>

#include "engine/audit/audit.h"
#include "engine/secrets/vault.h"

typedef struct {
    int guest_fd;  /* a Unix stream socket that carries the guest's side */
    int server_fd; /* connected, to an address that the policy allows */
    const char *host;
    uint16_t port;
    const char *const *secret_names; /* those bound to this host; ends with NULL */
    Trail *trail;
} Interception;

/* Takes both descriptors, copies the rest, and serves the connection on the vault's own thread. It
 * connects nowhere else, and ends when either socket does. Any thread may call; does not block. */
void interceptor_serve(Vault *vault, const Interception *interception);
