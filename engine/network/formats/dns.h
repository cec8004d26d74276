/* A guest's DNS queries, and the answers to them. No I/O. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    DNS_PORT = 53,
    DNS_QUERY_LIMIT_BYTES = 1232,
};

typedef struct DnsQuery DnsQuery;

/* NULL for anything but a standard query with one question. */
DnsQuery *dns_query_parse(const uint8_t *bytes, size_t size);
void dns_query_free(DnsQuery *query);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DnsQuery, dns_query_free)

/* In lower case, without the final dot. A byte that no host name has is escaped by a backslash. */
const char *dns_query_get_name(const DnsQuery *query);

/* Whether it asks for an IPv4 address, the one kind of record that is served. */
bool dns_query_wants_address(const DnsQuery *query);

typedef enum {
    DNS_FOUND,
    DNS_NO_SUCH_NAME,
    DNS_FAILED,
} DnsOutcome;

/* An `address` of 0 gives an answer without records. */
GBytes *dns_query_answer(const DnsQuery *query, DnsOutcome outcome, uint32_t address);
