/* tined: an engine, and the gRPC server in front of it.
 *
 * The main thread runs the loop, which owns every connection and all that is declared here, and
 * never blocks. A call that must block becomes an errand on one of two pools. Calls that reach into
 * a VM have a pool to themselves, so that they do not wait behind operations on other VMs. */
#pragma once

#include "cow-store/base/listener.h"
#include "engine/engine.h"
#include "grpc-api/server/pool.h"
#include "grpc-api/transport/server.h"

typedef struct {
    char *home;
    char *socket_path;
    GMainContext *context;
    Engine *engine; /* NULL again once it is closed */
    Server *server;
    Listener *listener;
    GPtrArray *routes; /* what the server's routes point to */

    Pool *operations;
    Pool *lookups;
    GQueue errands;

    bool stopping;
    GPtrArray *shutdown_calls; /* answered when the engine has closed */
} Daemon;

Daemon *daemon_new(const char *home);
void daemon_free(Daemon *daemon);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Daemon, daemon_free)

/* Opens the engine and listens. Fails with TINE_ERROR_EXISTS if another engine has the home. */
bool daemon_start(Daemon *daemon, GError **error);

/* Serves until `stopping` is set, and then until all is closed. */
void daemon_run(Daemon *daemon);

/* Ends a call with the status that says that the engine is stopping. */
void daemon_turn_away(Call *call);
