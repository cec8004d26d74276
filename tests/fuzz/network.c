/* What a guest puts on its wire, what it remembers of it, and the rules about it. */
#include "engine/network/formats/dns.h"
#include "engine/network/formats/state.h"
#include "engine/network/rules/rule.h"
#include "tests/fuzz/fuzz.h"

static void check_frame(const uint8_t *frame, size_t size, void *data)
{
    g_assert_cmpuint(size, <=, PACKET_FRAME_LIMIT);
    g_free(g_memdup2(frame, size));
}

static void answer(const Packet *packet)
{
    const FrameSink sink = {check_frame, NULL};
    g_free(g_memdup2(packet->data, packet->size));
    if (packet->kind == PACKET_ARP)
        packet_write_arp(&sink, TO_GUEST, packet->tuple.address);
    else
        packet_write_refusal(&sink, packet);
    if (packet->kind == PACKET_TCP)
        packet_write_tcp(&sink, FROM_GUEST, packet);
    if (packet->kind == PACKET_UDP)
        packet_write_udp(&sink, &packet->tuple, packet->data, packet->size);
}

/* Frames, each after two bytes of size. */
void fuzz_packets(Input input)
{
    Reassembly reassembly = {0};
    while (input.size > 0) {
        Input piece = input_take(&input, input_take_number(&input, 2) % (PACKET_FRAME_LIMIT + 1));
        /* On its own, so that reading past its end shows. */
        g_autofree uint8_t *frame = g_memdup2(piece.bytes, piece.size);
        Packet packet;
        packet_parse(frame, piece.size, TO_GUEST, &packet);
        if (!packet_parse(frame, piece.size, FROM_GUEST, &packet))
            continue;
        if (packet.kind != PACKET_FRAGMENT) {
            answer(&packet);
        } else if (reassembly_add(&reassembly, &packet)) {
            answer(&packet);
            reassembly_clear(&reassembly);
        }
    }
    reassembly_clear(&reassembly);
}

static bool keeps_every_service(const char *target, void *data)
{
    return true;
}

/* The input as what a name server sent, in answer to a query for SRV records. */
static void dns_response_check(Input input)
{
    static const uint8_t asked[] = {0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 1, 'a', 0, 0, 33, 0, 1};
    g_autoptr(DnsQuery) query = dns_query_parse(asked, sizeof asked);
    g_autoptr(GBytes) response = g_bytes_new(input.bytes, input.size);
    const DnsAnswer answer = {.response = response, .keeps_service = keeps_every_service};
    g_autoptr(GBytes) message = dns_query_answer(query, &answer, DNS_DATAGRAM_LIMIT_BYTES);
    g_assert_cmpuint(g_bytes_get_size(message), <=, DNS_DATAGRAM_LIMIT_BYTES);
}

void fuzz_dns(Input input)
{
    dns_response_check(input);
    g_autoptr(DnsQuery) query = dns_query_parse(input.bytes, input.size);
    if (!query)
        return;
    for (const char *each = dns_query_get_name(query); *each; each++)
        g_assert_true(g_ascii_isprint(*each) && !g_ascii_isupper(*each));
    dns_query_get_service_host(query);
    dns_query_is_reverse(query, &(uint32_t){0});
    g_autoptr(GBytes) found =
        dns_query_answer(query, &(DnsAnswer){.address = GATEWAY_V4}, DNS_MESSAGE_LIMIT_BYTES);
    g_autoptr(GBytes) refused =
        dns_query_answer(query, &(DnsAnswer){.outcome = DNS_NO_SUCH_NAME}, DNS_MESSAGE_LIMIT_BYTES);
    g_assert_cmpmem(g_bytes_get_data(found, NULL), 2, input.bytes, 2);
    g_assert_cmpuint(g_bytes_get_size(refused), <=, DNS_QUERY_LIMIT_BYTES);
}

/* NULL if it does not parse. */
static GBytes *rewrite_state(GBytes *state)
{
    Names *names = names_new();
    g_autoptr(GArray) tuples = g_array_new(false, false, sizeof(Tuple));
    g_autoptr(GByteArray) written = state_begin();
    bool parsed = state_parse(state, names, tuples, NULL);
    for (const GList *each = names_list(names); each; each = each->next)
        state_add_name(written, each->data);
    for (size_t i = 0; i < tuples->len; i++)
        state_add_connection(written, &g_array_index(tuples, Tuple, i));
    names_free(names);
    return parsed ? g_bytes_new(written->data, written->len) : NULL;
}

void fuzz_network_state(Input input)
{
    g_autoptr(GBytes) state = g_bytes_new_static(input.bytes, input.size);
    g_autoptr(GBytes) once = rewrite_state(state);
    g_autoptr(GBytes) twice = once ? rewrite_state(once) : NULL;
    g_assert_true(!once || (twice && g_bytes_equal(once, twice)));
}

/* A rule is stored in its canonical spelling, which must mean the same. */
void fuzz_network_rule(Input input)
{
    g_autofree char *text = input_as_text(input);
    Rule rule, again;
    if (!rule_parse(text, &rule, NULL))
        return;
    g_autofree char *canonical = rule_format(&rule);
    g_assert_true(rule_parse(canonical, &again, NULL));
    g_autofree char *respelled = rule_format(&again);
    g_assert_cmpstr(respelled, ==, canonical);
    g_assert_true(again.kind == rule.kind && again.port == rule.port);
}
