/* How a client comes to its export. Private to this folder. */
#pragma once

#include "cow-store/disk/connection.h"

/* Blocks. NULL if the client leaves, or breaks the protocol, before it has chosen an export. */
DiskConnection *handshake_run(DiskServer *server, int socket);
