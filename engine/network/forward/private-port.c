#include "engine/network/forward/private-port.h"

#include <glib.h>

/* A count, since a port can be claimed again before its last holder has been freed. Ports are the
 * host's, so this belongs to no one engine. */
static _Atomic uint8_t claims[UINT16_MAX + 1];

uint16_t private_port_claim(const char *address)
{
    uint16_t port = g_ascii_strtoull(strrchr(address, ':') + 1, NULL, 10);
    claims[port]++;
    return port;
}

void private_port_release(uint16_t port)
{
    claims[port]--;
}

bool port_is_private(uint16_t port)
{
    return claims[port] > 0;
}
