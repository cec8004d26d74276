#include "engine/network/formats/dns.h"

#include <ldns/ldns.h>

#include "engine/network/formats/bytes.h"

enum {
    TTL_S = 60
};

struct DnsQuery {
    ldns_pkt *packet;
    const ldns_rr *question;
    char *name;
};

void dns_query_free(DnsQuery *query)
{
    ldns_pkt_free(query->packet);
    g_free(query->name);
    g_free(query);
}

DnsQuery *dns_query_parse(const uint8_t *bytes, size_t size)
{

    if (size < LDNS_HEADER_SIZE || size > DNS_QUERY_LIMIT_BYTES || LDNS_QR_WIRE(bytes) ||
        LDNS_OPCODE_WIRE(bytes) != LDNS_PACKET_QUERY || LDNS_QDCOUNT(bytes) != 1 ||
        LDNS_ANCOUNT(bytes) != 0 || LDNS_NSCOUNT(bytes) != 0 || LDNS_ARCOUNT(bytes) > 1)
        return NULL;

    /* What may follow the question is for EDNS, and of no use here. ldns is not shown it. */
    uint8_t question[DNS_QUERY_LIMIT_BYTES];
    memcpy(question, bytes, size);
    put_be16(question + LDNS_ARCOUNT_OFF, 0);

    g_autoptr(DnsQuery) query = g_new0(DnsQuery, 1);
    if (ldns_wire2pkt(&query->packet, question, size) != LDNS_STATUS_OK)
        return NULL;
    query->question = ldns_rr_list_rr(ldns_pkt_question(query->packet), 0);
    char *name = ldns_rdf2str(ldns_rr_owner(query->question));
    if (!name)
        return NULL;
    query->name = g_ascii_strdown(name, (ssize_t)MAX(strlen(name), 2) - 1);
    free(name);
    return g_steal_pointer(&query);
}

const char *dns_query_get_name(const DnsQuery *query)
{
    return query->name;
}

bool dns_query_wants_address(const DnsQuery *query)
{
    return ldns_rr_get_type(query->question) == LDNS_RR_TYPE_A &&
           ldns_rr_get_class(query->question) == LDNS_RR_CLASS_IN;
}

static ldns_rr *address_record_new(const ldns_rr *question, uint32_t address)
{
    ldns_rr *record = ldns_rr_clone(question);
    ldns_rr_set_question(record, false);
    ldns_rr_set_ttl(record, TTL_S);
    ldns_rr_push_rdf(record, ldns_native2rdf_int32(LDNS_RDF_TYPE_A, address));
    return record;
}

GBytes *dns_query_answer(const DnsQuery *query, DnsOutcome outcome, uint32_t address)
{
    static const uint8_t codes[] = {
        [DNS_FOUND] = LDNS_RCODE_NOERROR,
        [DNS_NO_SUCH_NAME] = LDNS_RCODE_NXDOMAIN,
        [DNS_FAILED] = LDNS_RCODE_SERVFAIL,
    };
    ldns_pkt *answer = ldns_pkt_new();
    ldns_pkt_set_id(answer, ldns_pkt_id(query->packet));
    ldns_pkt_set_qr(answer, true);
    ldns_pkt_set_rd(answer, ldns_pkt_rd(query->packet));
    ldns_pkt_set_ra(answer, true);
    ldns_pkt_set_rcode(answer, codes[outcome]);
    ldns_pkt_push_rr(answer, LDNS_SECTION_QUESTION, ldns_rr_clone(query->question));
    if (address != 0)
        ldns_pkt_push_rr(answer, LDNS_SECTION_ANSWER, address_record_new(query->question, address));

    uint8_t *bytes = NULL;
    size_t size = 0;
    ldns_pkt2wire(&bytes, answer, &size);
    ldns_pkt_free(answer);
    return g_bytes_new_with_free_func(bytes, size, free, bytes);
}
