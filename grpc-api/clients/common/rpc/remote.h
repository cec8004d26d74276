/* Reaching the engine that TINE_HOST names. */
#pragma once

#include "grpc-api/transport/client.h"

enum {
    /* Where tine-connect gets its end of the socket pair. */
    CONNECTOR_FD = 3
};

bool engine_is_remote(void);

/* A client that sends TINE_TOKEN, over TLS. Fails with TINE_ERROR_UNAVAILABLE only where nothing
 * listens. */
Client *remote_connect(GError **error);
