/* A guest's DNS queries, and the answers to them. No I/O. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    DNS_PORT = 53,
    DNS_QUERY_LIMIT_BYTES = 1232,
    /* Of an answer in a datagram, since EDNS is not offered, and of one over TCP. */
    DNS_DATAGRAM_LIMIT_BYTES = 512,
    DNS_MESSAGE_LIMIT_BYTES = UINT16_MAX,
};

enum {
    DNS_TYPE_NONE = 0,
    DNS_TYPE_ADDRESS = 1,
    DNS_TYPE_POINTER = 12,
};

typedef struct DnsQuery DnsQuery;

/* NULL for anything but a standard query with one question. */
DnsQuery *dns_query_parse(const uint8_t *bytes, size_t size);
void dns_query_free(DnsQuery *query);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DnsQuery, dns_query_free)

/* In lower case, without the final dot. A byte that no host name has is escaped by a backslash. */
const char *dns_query_get_name(const DnsQuery *query);

/* The type of record to look up on the host, or DNS_TYPE_NONE for a query whose answer is always
 * empty. Those are the ones that would give the guest real addresses in place of stand-ins (AAAA,
 * SVCB, HTTPS and ANY), zone transfers, and classes other than IN. */
uint16_t dns_query_get_type(const DnsQuery *query);

/* For a query of SRV records under _SERVICE._PROTOCOL.HOST: that host. Otherwise NULL. */
const char *dns_query_get_service_host(const DnsQuery *query);

/* Whether its name is in a reverse zone. `address` is then the IPv4 address in that name, or 0. */
bool dns_query_is_reverse(const DnsQuery *query, uint32_t *address);

typedef enum {
    DNS_FOUND,
    DNS_NO_SUCH_NAME,
    DNS_FAILED,
} DnsOutcome;

/* At most one of `address`, `name` and `response` gives it records. */
typedef struct {
    DnsOutcome outcome;
    uint32_t address; /* for an A record */
    const char *name; /* for a PTR record */

    /* What the host's name server sent, which is not trusted. Only records of the type that was
     * asked for are taken from it, with the aliases that lead to them. */
    GBytes *response;
    /* Says whether to keep an SRV record that leads to `target`. NULL keeps all. */
    bool (*keeps_service)(const char *target, void *data);
    void *data;
} DnsAnswer;

/* An answer of more than `limit_bytes` has no records, and is marked as truncated. */
GBytes *dns_query_answer(const DnsQuery *query, const DnsAnswer *answer, size_t limit_bytes);
