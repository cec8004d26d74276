/* What every call is served from: the engine, the gRPC server in front of it, and worker threads.
 *
 * The main thread runs the loop, which owns every connection and must never block. Only that thread
 * may call these functions or change a Daemon. */
#pragma once

#include "engine/engine.h"
#include "engine/host/io/loop.h"
#include "engine/operations/tokens/tokens.h"
#include "grpc-api/transport/server.h"

typedef struct {
    char *home;
    char *socket_path;
    GMainContext *context;
    Server *server;
    GPtrArray *routes; /* what the server's routes point to */
    GThreadPool *workers;
    GQueue blocking_calls;

    /* main.c sets these three before the first call. */
    Engine *engine; /* NULL again once it is closed */
    Tokens *tokens;
    const char *listen_address; /* on TCP, or NULL */

    bool stopping;             /* set it to make tined stop */
    GPtrArray *shutdown_calls; /* answered when the engine has closed */
} Daemon;

/* The calling thread becomes the loop thread. */
Daemon *daemon_new(const char *home);

/* Frees the server, which ends the calls that are left. */
void daemon_close_connections(Daemon *daemon);

/* Only after that. Blocks until the workers have ended. */
void daemon_free(Daemon *daemon);

/* Runs `work` on a worker thread, and then `done` on the loop. */
void daemon_run_on_worker(Daemon *daemon, LoopFunc work, LoopFunc done, void *data);

/* Why calls end when the engine stops. Their status is UNAVAILABLE. */
#define ENGINE_STOPPED "the engine was stopped"

void finish_as_stopping(Call *call);
