/* A gateway's flows of UDP, and of pings, which Linux sends by datagram sockets too. Each has a
 * connected socket, so only the server that the guest wrote to can write back. Network thread only.
 */
#pragma once

#include "engine/network/gateway/context.h"

typedef struct UdpFlows UdpFlows;

/* `context` must outlive it. */
UdpFlows *udp_flows_new(GatewayContext *context);
void udp_flows_free(UdpFlows *flows);

void udp_flows_input(UdpFlows *flows, const Packet *datagram);

/* Closes those that the present policy does not allow. */
void udp_flows_review(UdpFlows *flows);

/* The NIC is no longer congested. */
void udp_flows_resume(UdpFlows *flows);
