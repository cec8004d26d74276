/* A gateway's TCP connections. Network thread only. */
#pragma once

#include "engine/network/gateway/name-server.h"

typedef struct TcpFlows TcpFlows;

/* Both arguments must outlive it. */
TcpFlows *tcp_flows_new(GatewayContext *context, NameServer *name_server);
void tcp_flows_free(TcpFlows *flows);

void tcp_flows_input(TcpFlows *flows, const Packet *segment);

/* Makes the guest reset a connection that it may still think open. */
void tcp_flows_add_stale(TcpFlows *flows, const Tuple *tuple);

/* Resets those that the present policy does not allow, or whose secrets it changes. */
void tcp_flows_review(TcpFlows *flows);

/* The NIC is no longer congested. */
void tcp_flows_resume(TcpFlows *flows);

/* Adds every connection that the guest may think open to `state`. */
void tcp_flows_save(TcpFlows *flows, GByteArray *state);
