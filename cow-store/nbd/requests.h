/* What a client asks of its export. Private to this folder. */
#pragma once

#include "cow-store/disk/connection.h"
#include "cow-store/nbd/pipes.h"

/* Serves one request after the other, until the client leaves or breaks the protocol. */
void requests_serve(DiskConnection *connection, int socket, PipePool *pipes);
