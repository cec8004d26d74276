/* A lasting address on the host that leads to a TCP port in a guest.
 *
 * Each connection is relayed over the VM's link, with backpressure and half-close. While the link
 * is detached the address stays, and connections are reset; while it is asleep they request a wake
 * and wait. Any thread may call, and nothing here waits for the loop. */
#pragma once

#include "engine/link/link.h"

/* The address to ask for where any private port will do. */
#define FORWARD_ANY_PORT "127.0.0.1:0"
#define FORWARD_UNIX_PREFIX "unix:"

typedef struct Forward Forward;

/* Listens on `address`, and relays on `context`, which is the link's. The address is one of:
 *
 *   unix:PATH                 A socket of mode 0600, which replaces what is at PATH.
 *   HOST:PORT or [HOST]:PORT  Numeric; port 0 picks a free one. Unless `shared`, HOST is 127.0.0.1,
 *                             and only this process's user and root are served.
 *
 * Fails with TINE_ERROR_INVALID for a bad address or port, and TINE_ERROR_EXISTS if it is taken. */
Forward *forward_open(GMainContext *context, Link *link, uint32_t guest_port, const char *address,
                      bool shared, GError **error);

/* Fails with TINE_ERROR_INVALID for a number that is not a TCP port. */
bool forward_check_port(uint32_t guest_port, GError **error);

/* With the port that it got. Opening this again, also after a restart, gives the same place. */
const char *forward_get_address(const Forward *forward);

/* The address is free on return. The loop then resets the connections, and frees the rest. */
void forward_close(Forward *forward);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Forward, forward_close)

/* The private ports: those of 127.0.0.1 on which this process accepts only its own user. It also
 * connects on guests' behalf, and must then refuse these. `address` is 127.0.0.1:PORT, and claiming
 * returns the port. */
uint16_t private_port_claim(const char *address);
void private_port_release(uint16_t port);
bool port_is_private(uint16_t port);
