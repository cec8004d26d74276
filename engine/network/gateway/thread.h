/* The one thread on which the gateways of all VMs run, and what they share. */
#pragma once

#include "engine/host/io/loop.h"
#include "engine/network/secrets/vault.h"

typedef struct NetworkHub NetworkHub;

/* Free it after the last Network. That blocks until the thread has ended. */
NetworkHub *network_hub_new(Vault *vault);
void network_hub_free(NetworkHub *thread);

/* Runs `function` on the thread, and waits for it. */
void network_hub_call(NetworkHub *thread, LoopFunc function, void *data);

/* The rest is for that thread only. */

GMainContext *network_hub_loop(const NetworkHub *thread);
Vault *network_hub_vault(const NetworkHub *thread);

/* The flows of all guests are counted, so that they leave the engine some descriptors. */
bool network_hub_has_room(const NetworkHub *thread);
void network_hub_count_flows(NetworkHub *thread, int change);

/* The placeholder is a listening Unix socket for libslirp to connect to; stack.c explains why. It
 * has no name in any folder, so only this process can reach it. Opening does nothing if it exists,
 * and otherwise briefly creates a file next to the file `beside`. */
bool network_hub_open_placeholder(NetworkHub *thread, const char *beside, GError **error);
const char *network_hub_placeholder_path(const NetworkHub *thread);

/* Accepts and closes the connections that wait at the placeholder. */
void network_hub_drain_placeholder(NetworkHub *thread);
