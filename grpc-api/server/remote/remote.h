/* Access over the network: the TLS listener, the check of each call's token, and /metrics. Loop
 * thread only. */
#pragma once

#include "grpc-api/server/calls/daemon.h"

typedef struct Remote Remote;

/* The daemon must have its engine and tokens. Listens if the settings ask for that, and then sets
 * the daemon's `listen_address`. */
Remote *remote_open(Daemon *daemon, GError **error);

/* Frees the TCP address for another process. Connections go on. */
void remote_stop_listening(Remote *remote);

/* Only after daemon_close_connections(). Blocks, to let connections send their last bytes. */
void remote_free(Remote *remote);
