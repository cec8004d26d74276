/* The one thread on which the gateways of all VMs run, and what they share. */
#pragma once

#include "engine/host/io/loop.h"
#include "engine/network/rules/upstream.h"
#include "engine/network/secrets/vault.h"

typedef struct NetworkThread NetworkThread;

/* Takes over `upstreams`. Free it after the last Network. That blocks until the thread has ended.
 */
NetworkThread *network_thread_new(Vault *vault, Upstreams *upstreams);
void network_thread_free(NetworkThread *thread);

/* Runs `function` on the thread, and waits for it. */
void network_thread_call(NetworkThread *thread, LoopFunc function, void *data);

/* The rest is for that thread only. */

GMainContext *network_thread_loop(const NetworkThread *thread);
Vault *network_thread_vault(const NetworkThread *thread);
const Upstreams *network_thread_upstreams(const NetworkThread *thread);

/* The flows of all guests are counted, so that they leave the engine some descriptors. */
bool network_thread_has_room(const NetworkThread *thread);
void network_thread_count_flows(NetworkThread *thread, int change);

/* The placeholder is a listening Unix socket for libslirp to connect to; stack.c explains why. It
 * has no name in any folder, so only this process can reach it. Opening does nothing if it exists,
 * and otherwise briefly creates a file next to the file `beside`. */
bool network_thread_open_placeholder(NetworkThread *thread, const char *beside, GError **error);
const char *network_thread_placeholder_path(const NetworkThread *thread);

/* Accepts and closes the connections that wait at the placeholder. */
void network_thread_drain_placeholder(NetworkThread *thread);
