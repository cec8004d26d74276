/* Serving one NBD client. Private to this folder. Any thread may call. */
#pragma once

#include "cow-store/disk/connection.h"

/* Pipes, in which the pages of a read gather without being copied. A user may have only so many
 * large ones, so all sessions share a few. */
typedef struct PipePool PipePool;

PipePool *pipe_pool_new(void);
void pipe_pool_free(PipePool *pool);

/* Blocks until the client leaves or breaks the protocol. The caller closes `socket`. */
void nbd_session_run(DiskServer *server, int socket, PipePool *pipes);
