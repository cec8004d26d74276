/* A guest's TCP connection to a host that it has secrets for. HTTP and HTTPS requests get the real
 * values in place of the placeholders in their headers. Anything else passes through untouched.
 *
 * The same parsing serves plain HTTP through the host's proxy: each request is addressed to
 * the host that the policy allowed, and nothing else is passed on. */
#pragma once

#include <sys/socket.h>

#include "engine/audit/audit.h"
#include "engine/network/secrets/vault.h"

enum {
    HTTP_PORT = 80,
    /* No secret goes there without TLS, whatever its binding. */
    HTTPS_PORT = 443,
};

/* How an intercepted connection ended. The gateway and the interceptor are joined by a pair of Unix
 * sockets, which cannot carry a reset. So each side stores the reason here before it closes. */
typedef enum {
    CONNECTION_END_ORDERLY, /* or it has not ended */
    CONNECTION_END_RESET,   /* what was sent before the reset is still delivered */
    CONNECTION_END_ABORTED, /* by the gateway, as for a new policy: nothing more may reach the
                               server */
} ConnectionEnd;

/* Counted with g_atomic_rc_box_acquire() and g_atomic_rc_box_release(). */
typedef _Atomic ConnectionEnd SharedEnd;

typedef struct {
    int guest_fd;  /* a Unix stream socket that carries the guest's side */
    int server_fd; /* connected, to an address that the policy allows */
    const char *host;
    uint16_t port;
    const char *const *secret_names;      /* those bound to this host; ends with NULL */
    const char *const *names_without_tls; /* those of them that plain HTTP may carry */
    bool uses_plain_proxy;                /* `server_fd` leads to the host's proxy */
    const char *proxy_credentials;        /* for that proxy, in base64; or NULL */
    Trail *trail;
} Interception;

/* Takes both descriptors, copies the rest, and serves the connection on the vault's own thread. It
 * connects nowhere else, and ends when either socket does. Any thread may call; does not block.
 * The caller releases the result. */
SharedEnd *interceptor_serve(Vault *vault, const Interception *interception);
