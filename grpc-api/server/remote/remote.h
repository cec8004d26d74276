/* What a daemon shows to the network: a port with TLS, tokens for those who come by it, and
 * metrics. For the loop thread. */
#pragma once

#include "engine/operations/tokens/tokens.h"
#include "grpc-api/server/daemon.h"
#include "grpc-api/server/remote/metrics.h"
#include "grpc-api/server/remote/tls-port.h"

struct Remote {
    Tokens *tokens;
    Metrics *metrics;
    TlsPort *port; /* NULL unless the settings ask for one */
};

/* Once the daemon has its engine. */
Remote *remote_open(Daemon *daemon, GError **error);

/* Once the daemon has no server. */
void remote_free(Remote *remote);
