/* IP addresses and ranges, and which of them are not the public internet. No I/O. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

#define GUEST_V4 0x0a00020fU       /* 10.0.2.15 */
#define GATEWAY_V4 0x0a000202U     /* 10.0.2.2 */
#define NAME_SERVER_V4 0x0a000203U /* 10.0.2.3 */

/* The ranges whose addresses stand for names in a guest. Programs refuse to fetch from a private
 * address, so each name gets one of its own kind. No public range is set aside for this, so the
 * second is taken from 28.0.0.0/8, which is allocated and has no public services. */
#define PRIVATE_STAND_INS_V4 0xc6120000U /* 198.18.0.0/15 */
#define PUBLIC_STAND_INS_V4 0x1cc60000U  /* 28.198.0.0/15 */
#define STAND_IN_COUNT 0x20000U

/* An IPv4 address is held in its IPv4-mapped form, so that no address has two spellings. */
typedef struct in6_addr Address;

enum {
    ADDRESS_BITS = 128,
    ADDRESS_V4_BITS = 32,
};

/* IPv4 addresses as numbers are in the host's byte order throughout this folder. */
Address address_from_v4(uint32_t v4);
bool address_is_v4(const Address *address);

/* 0 for an IPv6 address. */
uint32_t address_get_v4(const Address *address);

/* False for a family other than IPv4 and IPv6. */
bool address_from_socket(const struct sockaddr *socket_address, Address *address);
socklen_t address_to_socket(const Address *address, uint16_t port, struct sockaddr_storage *out);

bool address_parse(const char *text, Address *address);

/* Free with g_free(). */
char *address_format(const Address *address);

/* Whether it is one host's: not unspecified, multicast or broadcast. */
bool address_is_unicast(const Address *address);

typedef struct {
    Address first;
    unsigned bits; /* of ADDRESS_BITS, for IPv4 too */
} Range;

/* The range of that size in which `address` lies. */
Range range_around(const Address *address, unsigned bits);

/* An IPv6 range holds no IPv4 address. */
bool range_contains(const Range *range, const Address *address);

/* The loopback, private, link-local or reserved range that holds it. NULL for a public address. */
const Range *address_find_closed_range(const Address *address);
