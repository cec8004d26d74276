/* A gateway's TCP connections. Hub thread only. */
#pragma once

#include "engine/network/gateway/gateway.h"

GHashTable *tcp_flows_new(void);

void tcp_flows_input(Gateway *gateway, const Packet *segment);

/* Resets those that the present policy does not allow, or whose secrets it changes. */
void tcp_flows_review(Gateway *gateway);

/* The wire is no longer congested. */
void tcp_flows_resume(Gateway *gateway);

void tcp_flows_save(Gateway *gateway, GByteArray *state);
