/* Every guest is on a network of its own, so all have the same addresses. */
#pragma once

#define GUEST_INTERFACE "eth0"
#define GUEST_ADDRESS "10.0.2.15"
#define GUEST_NETMASK "255.255.255.0"
#define GUEST_GATEWAY "10.0.2.2"
