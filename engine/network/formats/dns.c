#include "engine/network/formats/dns.h"

#include <arpa/inet.h>
#include <ldns/ldns.h>

#include "engine/network/formats/bytes.h"

enum {
    TTL_S = 60,
    FIRST_META_TYPE = 128, /* from here to ANY, types name requests and not records */
    SRV_TARGET_FIELD = 3,
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(ldns_pkt, ldns_pkt_free)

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

/* In lower case, without the final dot. NULL if there is no name. */
static char *name_to_text(const ldns_rdf *name)
{
    g_autofree char *text = name ? ldns_rdf2str(name) : NULL;
    return text ? g_ascii_strdown(text, (ssize_t)MAX(strlen(text), 2) - 1) : NULL;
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
    query->name = name_to_text(ldns_rr_owner(query->question));
    return query->name ? g_steal_pointer(&query) : NULL;
}

const char *dns_query_get_name(const DnsQuery *query)
{
    return query->name;
}

uint16_t dns_query_get_type(const DnsQuery *query)
{
    ldns_rr_type type = ldns_rr_get_type(query->question);
    bool is_withheld = type == LDNS_RR_TYPE_AAAA || type == LDNS_RR_TYPE_SVCB ||
                       type == LDNS_RR_TYPE_HTTPS || type == LDNS_RR_TYPE_OPT ||
                       (type >= (ldns_rr_type)FIRST_META_TYPE && type <= LDNS_RR_TYPE_ANY);
    return is_withheld || ldns_rr_get_class(query->question) != LDNS_RR_CLASS_IN ? DNS_TYPE_NONE
                                                                                 : type;
}

const char *dns_query_get_service_host(const DnsQuery *query)
{
    static const char *const protocols[] = {"._tcp.", "._udp.", "._tls.", "._sctp."};
    const char *dot = strchr(query->name, '.');
    if (dns_query_get_type(query) != LDNS_RR_TYPE_SRV || query->name[0] != '_' || !dot)
        return NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(protocols); i++)
        if (g_str_has_prefix(dot, protocols[i]))
            return dot + strlen(protocols[i]);
    return NULL;
}

bool dns_query_is_reverse(const DnsQuery *query, uint32_t *address)
{
    static const char zone[] = ".in-addr.arpa";
    *address = 0;
    if (!g_str_has_suffix(query->name, zone))
        return g_str_has_suffix(query->name, ".ip6.arpa");
    g_autofree char *numbers = g_strndup(query->name, strlen(query->name) - strlen(zone));
    struct in_addr reversed;
    if (inet_pton(AF_INET, numbers, &reversed) == 1)
        *address = GUINT32_FROM_LE(reversed.s_addr);
    return true;
}

/* Takes over `content`. */
static void add_record(ldns_pkt *packet, const DnsQuery *query, ldns_rdf *content)
{
    ldns_rr *record = ldns_rr_clone(query->question);
    ldns_rr_set_question(record, false);
    ldns_rr_set_ttl(record, TTL_S);
    ldns_rr_push_rdf(record, content);
    ldns_pkt_push_rr(packet, LDNS_SECTION_ANSWER, record);
}

static bool record_is_kept(const ldns_rr *record, const DnsQuery *query, const DnsAnswer *answer)
{
    ldns_rr_type type = ldns_rr_get_type(record);
    if (type != dns_query_get_type(query))
        return type == LDNS_RR_TYPE_CNAME;
    if (type != LDNS_RR_TYPE_SRV || !answer->keeps_service)
        return true;
    g_autofree char *target = name_to_text(ldns_rr_rdf(record, SRV_TARGET_FIELD));
    return target && answer->keeps_service(target, answer->data);
}

static void add_records_of_response(ldns_pkt *packet, const DnsQuery *query,
                                    const DnsAnswer *answer)
{
    size_t size;
    const uint8_t *bytes = g_bytes_get_data(answer->response, &size);
    g_autoptr(ldns_pkt) response = NULL;
    if (ldns_wire2pkt(&response, bytes, size) != LDNS_STATUS_OK) {
        ldns_pkt_set_rcode(packet, LDNS_RCODE_SERVFAIL);
        return;
    }
    const ldns_rr_list *records = ldns_pkt_answer(response);
    for (size_t i = 0; i < ldns_rr_list_rr_count(records); i++)
        if (record_is_kept(ldns_rr_list_rr(records, i), query, answer))
            ldns_pkt_push_rr(packet, LDNS_SECTION_ANSWER,
                             ldns_rr_clone(ldns_rr_list_rr(records, i)));
}

static ldns_pkt *empty_answer_new(const DnsQuery *query, DnsOutcome outcome)
{
    static const uint8_t codes[] = {
        [DNS_FOUND] = LDNS_RCODE_NOERROR,
        [DNS_NO_SUCH_NAME] = LDNS_RCODE_NXDOMAIN,
        [DNS_FAILED] = LDNS_RCODE_SERVFAIL,
    };
    ldns_pkt *packet = ldns_pkt_new();
    ldns_pkt_set_id(packet, ldns_pkt_id(query->packet));
    ldns_pkt_set_qr(packet, true);
    ldns_pkt_set_rd(packet, ldns_pkt_rd(query->packet));
    ldns_pkt_set_ra(packet, true);
    ldns_pkt_set_rcode(packet, codes[outcome]);
    ldns_pkt_push_rr(packet, LDNS_SECTION_QUESTION, ldns_rr_clone(query->question));
    return packet;
}

static GBytes *packet_to_bytes(const ldns_pkt *packet)
{
    uint8_t *bytes = NULL;
    size_t size = 0;
    ldns_pkt2wire(&bytes, packet, &size);
    return g_bytes_new_with_free_func(bytes, size, free, bytes);
}

GBytes *dns_query_answer(const DnsQuery *query, const DnsAnswer *answer, size_t limit_bytes)
{
    g_autoptr(ldns_pkt) packet = empty_answer_new(query, answer->outcome);
    if (answer->address != 0)
        add_record(packet, query, ldns_native2rdf_int32(LDNS_RDF_TYPE_A, answer->address));
    else if (answer->name)
        add_record(packet, query, ldns_dname_new_frm_str(answer->name));
    else if (answer->response)
        add_records_of_response(packet, query, answer);
    g_autoptr(GBytes) bytes = packet_to_bytes(packet);
    if (g_bytes_get_size(bytes) <= limit_bytes)
        return g_steal_pointer(&bytes);

    g_autoptr(ldns_pkt) truncated = empty_answer_new(query, answer->outcome);
    ldns_pkt_set_tc(truncated, true);
    return packet_to_bytes(truncated);
}
