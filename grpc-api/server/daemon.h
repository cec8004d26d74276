/* tined: an engine, and the gRPC server in front of it.
 *
 * The main thread runs the loop, which owns every connection and all that is declared here, and
 * never blocks. A call that must block becomes an errand, with a thread to itself, so that no
 * number of calls that wait for one VM can hold up another. */
#pragma once

#include "engine/host/io/listener.h"
#include "engine/host/io/loop.h"
#include "engine/engine.h"
#include "grpc-api/transport/server.h"

typedef struct Remote Remote;

/* What an engine whose home has moved leaves to the one that takes its place, so that no client
 * finds the socket dead. The descriptors may be -1. */
typedef struct {
    char *home; /* NULL if none is to follow */
    int listener_fd;
    int client_fd; /* accepted, and not yet served */
} Handover;

typedef struct {
    char *home;
    char *socket_path;
    GMainContext *context;
    Engine *engine; /* NULL again once it is closed */
    Server *server;
    Listener *listener;
    GSource *home_check;
    Remote *remote;
    GPtrArray *routes; /* what the server's routes point to */

    GThreadPool *workers;
    GQueue errands;

    bool stopping;
    Handover handover;         /* for the caller of daemon_run() to take */
    GPtrArray *shutdown_calls; /* answered when the engine has closed */
} Daemon;

Daemon *daemon_new(const char *home);
void daemon_free(Daemon *daemon);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Daemon, daemon_free)

/* Opens the engine and listens. Fails with TINE_ERROR_HOME_IN_USE if another engine has the home.
 */
bool daemon_start(Daemon *daemon, const Handover *inherited, GError **error);

/* Serves until `stopping` is set, and then until all is closed. It sets that itself if the home is
 * moved or deleted. */
void daemon_run(Daemon *daemon);

/* Runs `work` on another thread, and then `done` on the loop. */
void daemon_delegate(Daemon *daemon, LoopFunc work, LoopFunc done, void *data);

/* Ends a call with the status that says that the engine is stopping. */
void daemon_turn_away(Call *call);
