/* Port forwarding for a remote engine. This process listens, since the engine's own forward would
 * be on the engine's host, and carries each connection in a Ports.Connect call. */
#pragma once

#include <stdint.h>

#include "cow-store/base/error.h"

typedef struct Tunnels Tunnels;

/* `address` is HOST:PORT, unix:PATH, or NULL for a private port of 127.0.0.1. */
Tunnels *tunnels_open(char *vm, uint32_t port, const char *address, GError **error);
void tunnels_free(Tunnels *tunnels);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Tunnels, tunnels_free)

/* With the port that it got. */
char *tunnels_address(const Tunnels *tunnels);

/* Carries each connection in a call, until the engine is lost, and so always fails. */
bool tunnels_serve(Tunnels *tunnels, GError **error);
