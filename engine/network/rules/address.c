#include "engine/network/rules/address.h"

#include <arpa/inet.h>
#include <glib.h>

enum {
    V4_OFFSET = 12
};

/* clang-format off */
#define V4(a, b, c, size) {{.s6_addr = {[10] = 0xff, 0xff, a, b, c}}, 96 + (size)}
#define V6(size, ...) {{.s6_addr = {__VA_ARGS__}}, size}
/* clang-format on */

/* A range stands before any that holds it. */
static const Range closed_ranges[] = {
    V4(0, 0, 0, 8),       /* this network */
    V4(10, 0, 0, 8),      /* private */
    V4(100, 64, 0, 10),   /* carrier-grade NAT */
    V4(127, 0, 0, 8),     /* loopback */
    V4(169, 254, 0, 16),  /* link-local */
    V4(172, 16, 0, 12),   /* private */
    V4(192, 0, 0, 24),    /* protocol assignments */
    V4(192, 0, 2, 24),    /* documentation */
    V4(192, 88, 99, 24),  /* 6to4 relays */
    V4(192, 168, 0, 16),  /* private */
    V4(198, 18, 0, 15),   /* benchmarks */
    V4(198, 51, 100, 24), /* documentation */
    V4(203, 0, 113, 24),  /* documentation */
    V4(224, 0, 0, 4),     /* multicast */
    V4(240, 0, 0, 4),     /* reserved */

    V6(128, [15] = 1),              /* loopback */
    V6(23, 0x20, 0x01),             /* protocol assignments, Teredo among them */
    V6(32, 0x20, 0x01, 0x0d, 0xb8), /* documentation */
    V6(16, 0x20, 0x02),             /* 6to4 */
    V6(20, 0x3f, 0xff),             /* documentation */
    V6(7, 0xfc),                    /* unique local */
    V6(10, 0xfe, 0x80),             /* link-local */
    V6(3, 0x00),                    /* from here on, all that is not global unicast */
    V6(2, 0x40),
    V6(1, 0x80),
};

static const Range nat64 = V6(96, 0x00, 0x64, 0xff, 0x9b);

uint32_t address_get_v4(const Address *address)
{
    return address_is_v4(address) ? ntohl(address->s6_addr32[3]) : 0;
}

Address address_from_v4(uint32_t v4)
{
    return (Address){.s6_addr32 = {0, 0, htonl(0xffff), htonl(v4)}};
}

bool address_is_v4(const Address *address)
{
    return IN6_IS_ADDR_V4MAPPED(address);
}

bool address_from_socket(const struct sockaddr *socket_address, Address *address)
{
    const struct sockaddr_in *v4 = (const void *)socket_address;
    const struct sockaddr_in6 *v6 = (const void *)socket_address;
    if (socket_address->sa_family == AF_INET)
        *address = address_from_v4(ntohl(v4->sin_addr.s_addr));
    else if (socket_address->sa_family == AF_INET6)
        *address = v6->sin6_addr;
    else
        return false;
    return true;
}

socklen_t address_to_socket(const Address *address, uint16_t port, struct sockaddr_storage *out)
{
    const struct sockaddr_in v4 = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {address->s6_addr32[3]}};
    const struct sockaddr_in6 v6 = {
        .sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = *address};
    socklen_t size = address_is_v4(address) ? sizeof v4 : sizeof v6;
    memcpy(out, address_is_v4(address) ? (const void *)&v4 : &v6, size);
    return size;
}

bool address_parse(const char *text, Address *address)
{
    *address = address_from_v4(0);
    return inet_pton(AF_INET, text, &address->s6_addr[V4_OFFSET]) == 1 ||
           inet_pton(AF_INET6, text, address) == 1;
}

char *address_format(const Address *address)
{
    char text[INET6_ADDRSTRLEN];
    if (address_is_v4(address))
        return g_strdup(inet_ntop(AF_INET, &address->s6_addr[V4_OFFSET], text, sizeof text));
    return g_strdup(inet_ntop(AF_INET6, address, text, sizeof text));
}

bool address_is_unicast(const Address *address)
{
    if (!address_is_v4(address))
        return !IN6_IS_ADDR_UNSPECIFIED(address) && !IN6_IS_ADDR_MULTICAST(address);
    uint32_t v4 = address_get_v4(address);
    return v4 != INADDR_ANY && v4 != INADDR_BROADCAST && !IN_MULTICAST(v4);
}

Range range_around(const Address *address, unsigned bits)
{
    Range range = {.bits = bits};
    memcpy(&range.first, address, bits / 8);
    if (bits % 8 != 0)
        range.first.s6_addr[bits / 8] = address->s6_addr[bits / 8] & (0xff00 >> bits % 8);
    return range;
}

bool range_contains(const Range *range, const Address *address)
{
    Range around = range_around(address, range->bits);
    return address_is_v4(&range->first) == address_is_v4(address) &&
           IN6_ARE_ADDR_EQUAL(&around.first, &range->first);
}

static const Range *closed_ranges_search(const Address *address)
{
    for (size_t i = 0; i < G_N_ELEMENTS(closed_ranges); i++) {
        if (range_contains(&closed_ranges[i], address))
            return &closed_ranges[i];
    }
    return NULL;
}

const Range *address_find_closed_range(const Address *address)
{
    if (!range_contains(&nat64, address))
        return closed_ranges_search(address);

    /* This is how a host with IPv6 alone reaches IPv4, so it is as public as the address in it. */
    Address inner = address_from_v4(ntohl(address->s6_addr32[3]));
    return closed_ranges_search(&inner) ? &nat64 : NULL;
}
