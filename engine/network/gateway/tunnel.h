/* Asks the host's HTTP proxy for a connection, with CONNECT. It asks no policy. Network thread
 * only.
 *
 * Most proxies open tunnels to port 443 alone, and take plain HTTP as requests that name their
 * server. So where one refuses another port, the result is a new connection to the proxy itself.
 * Nothing of the guest's may be sent there as it came. */
#pragma once

#include "engine/network/gateway/context.h"

typedef struct Tunnel Tunnel;

typedef struct {
    int fd;                /* connected, or -1; the receiver takes it over */
    bool uses_plain_proxy; /* it leads to the proxy, and not through it */
    const char *error;     /* with -1 */
} TunnelResult;

/* It may free the tunnel. */
typedef void (*TunnelFunc)(const TunnelResult *result, void *data);

/* `done` is called once, and never from in here. */
Tunnel *tunnel_new(GatewayContext *context, const Upstream *proxy, const char *host, uint16_t port,
                   TunnelFunc done, void *data);
void tunnel_free(Tunnel *tunnel);
