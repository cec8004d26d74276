/* The guest's DNS server. No query is passed on as it came: the host asks afresh, for a name that
 * the policy allows. For an address, the guest is then given the one that stands for the name. Any
 * other name does not exist. Network thread only. */
#pragma once

#include "engine/network/gateway/context.h"

typedef struct NameServer NameServer;

NameServer *name_server_new(GatewayContext *context);
void name_server_free(NameServer *server);

bool name_server_is_at(const Tuple *tuple);

void name_server_input(NameServer *server, const Packet *datagram);

/* Takes over `fd`, which carries a TCP connection, and serves it until it is closed. */
void name_server_serve(NameServer *server, int fd);

/* Denies the waiting queries that the present policy does not allow. */
void name_server_review(NameServer *server);
