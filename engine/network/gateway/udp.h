/* A gateway's UDP flows. Each has a connected socket, so only the server that the guest wrote to
 * can write back. Hub thread only. */
#pragma once

#include "engine/network/gateway/gateway.h"

GHashTable *udp_flows_new(void);

void udp_flows_input(Gateway *gateway, const Packet *datagram);

/* Closes those that the present policy does not allow. */
void udp_flows_review(Gateway *gateway);

/* The wire is no longer congested. */
void udp_flows_resume(Gateway *gateway);
