/* One connection of a forward: a socket on the host, joined to a stream that leads to the guest's
 * port. Loop thread only. */
#pragma once

#include "engine/link/link.h"

typedef struct Tunnel Tunnel;

/* Takes over `fd`. The tunnel is in `tunnels` for as long as it lasts, and frees itself. `link`
 * must outlive it. */
void tunnel_open(GQueue *tunnels, int fd, GMainContext *context, Link *link, uint32_t guest_port);

/* Ends it early. */
void tunnel_reset(Tunnel *tunnel);
