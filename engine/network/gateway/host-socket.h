/* The sockets that carry a guest's flows on the host. No call blocks. */
#pragma once

#include "engine/network/rules/address.h"

enum {
    /* For an address that has another after it. The last one gets as long as the kernel gives. */
    HOST_SOCKET_CONNECT_TIMEOUT_MS = 3000
};

/* Begins to connect, and returns a descriptor that becomes writable when that has ended, or -1 with
 * errno set. `protocol` is IPPROTO_TCP, IPPROTO_UDP, or IPPROTO_ICMP for pings of either family. */
int host_socket_connect(int protocol, const Address *address, uint16_t port);

/* How the connecting ended: 0, or an errno. */
int host_socket_get_failure(int fd);
