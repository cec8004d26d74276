/* Frames, DNS messages and the saved state, as bytes. */
#include "engine/network/formats/bytes.h"
#include "engine/network/formats/dns.h"
#include "engine/network/formats/state.h"
#include "tests/unit/network/fixture.h"

static const Tuple tuple = {0x0b000001, 443, 40000};

static GPtrArray *frames_new(void)
{
    return g_ptr_array_new_with_free_func((GDestroyNotify)g_byte_array_unref);
}

static GByteArray *segment_new(void)
{
    g_autoptr(GPtrArray) frames = frames_new();
    const Packet segment = {.tuple = tuple, .data = (uint8_t *)"data", .size = 4, .tcp = {TH_ACK}};
    packet_write_tcp(&(FrameSink){frames_collect, frames}, FROM_GUEST, &segment);
    return g_byte_array_ref(frames->pdata[0]);
}

static void test_only_plain_frames_parse(void)
{
    static const struct {
        const char *what;
        size_t offset;
        uint16_t value;
    } changes[] = {
        {"broadcast", 0, 0xffff},     {"another's MAC", 10, 1},
        {"VLAN", 12, 0x8100},         {"IPv6", 12, 0x86dd},
        {"IP options", 14, 0x4600},   {"too long", 16, 45},
        {"no whole header", 16, 39},  {"first fragment", 20, 0x2000},
        {"later fragment", 20, 1},    {"GRE", 22, 47},
        {"ICMP but no ping", 22, 1},  {"spoofed source", 28, 0x0210},
        {"multicast", 30, 0xe000},    {"port 0", 36, 0},
        {"short header", 46, 0x4010}, {"long header", 46, 0xf010},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(changes); i++) {
        g_autoptr(GByteArray) frame = segment_new();
        Packet packet;
        g_assert_true(packet_parse(frame->data, frame->len, FROM_GUEST, &packet));
        g_assert_true(tuple_equal(&packet.tuple, &tuple));
        put_be16(frame->data + changes[i].offset, changes[i].value);
        if (packet_parse(frame->data, frame->len, FROM_GUEST, &packet))
            g_test_fail_printf("%s parses", changes[i].what);
    }
}

/* `order` has a digit for each fragment. */
static bool fragments_join(const char *order)
{
    static const uint8_t data[4000] = {[3999] = 1};
    g_autoptr(GPtrArray) frames = frames_new();
    packet_write_udp(&(FrameSink){frames_collect, frames}, &tuple, data, sizeof data);
    for (unsigned i = 0; i < frames->len; i++)
        frame_reverse(frames->pdata[i], i == 0);

    Reassembly reassembly = {0};
    Packet packet;
    bool whole = false;
    for (; *order && !whole; order++) {
        const GByteArray *frame = frames->pdata[*order - '0'];
        g_assert_true(packet_parse(frame->data, frame->len, FROM_GUEST, &packet));
        whole = reassembly_add(&reassembly, &packet);
    }
    if (whole) {
        g_assert_true(tuple_equal(&packet.tuple, &tuple));
        g_assert_cmpmem(packet.data, packet.size, data, sizeof data);
    }
    reassembly_clear(&reassembly);
    return whole;
}

static void test_fragments_count_only_as_a_whole_datagram(void)
{
    g_assert_true(fragments_join("012") && fragments_join("010112"));
    g_assert_false(fragments_join("01") || fragments_join("12") || fragments_join("021"));
}

static GBytes *answer_with(const DnsQuery *query, DnsOutcome outcome, uint32_t address)
{
    return dns_query_answer(query, &(DnsAnswer){.outcome = outcome, .address = address},
                            DNS_DATAGRAM_LIMIT_BYTES);
}

static void test_an_answer_repeats_the_question(void)
{
    g_autoptr(GByteArray) bytes = query_new("Shop.TEST");
    g_autoptr(DnsQuery) query = dns_query_parse(bytes->data, bytes->len);
    g_assert_cmpstr(dns_query_get_name(query), ==, "shop.test");
    g_assert_cmpuint(dns_query_get_type(query), ==, DNS_TYPE_ADDRESS);

    g_autoptr(GBytes) found = answer_with(query, DNS_FOUND, 0xc6120001);
    size_t size;
    const uint8_t *answer = g_bytes_get_data(found, &size);
    g_assert_cmpmem(answer, 8, "\x12\x34\x81\x80\0\1\0\1", 8);
    g_assert_cmpmem(answer + 12, bytes->len - 12, bytes->data + 12, bytes->len - 12);
    g_assert_cmphex(get_be32(answer + size - 4), ==, 0xc6120001);
    g_assert_null(dns_query_parse(answer, size));

    g_autoptr(GBytes) denied = answer_with(query, DNS_NO_SUCH_NAME, 0);
    g_assert_cmpmem(g_bytes_get_data(denied, NULL), 8, "\x12\x34\x81\x83\0\1\0\0", 8);
}

static void test_a_dot_inside_a_label_does_not_pass_for_one_between(void)
{
    g_autoptr(GByteArray) bytes = query_new("a-shop.test");
    bytes->data[14] = '.';
    g_autoptr(DnsQuery) query = dns_query_parse(bytes->data, bytes->len);
    g_assert_cmpstr(dns_query_get_name(query), ==, "a\\.shop.test");
}

static void test_names_are_bounded_and_addresses_are_not_given_twice(void)
{
    Names *names = names_new();
    uint32_t kept = names_add(names, "kept.test", true)->address;
    uint32_t forgotten = names_add(names, "forgotten.test", true)->address;
    for (unsigned i = 0; i < 140 * 1000; i++) {
        g_autofree char *text = g_strdup_printf("n%u.test", i);
        uint32_t address = names_add(names, text, true)->address;
        g_assert_true(names_range_contains(address) && (address != forgotten || i > 130 * 1000));
        g_assert_cmpstr(names_find_address(names, kept)->text, ==, "kept.test");
    }
    g_assert_null(names_find(names, "forgotten.test", true));
    g_assert_cmpuint(g_list_length((GList *)names_list(names)), ==, NAMES_LIMIT);
    names_free(names);
}

static void test_a_public_stand_in_does_not_replace_one_that_a_guest_has_cached(void)
{
    Names *names = names_new();
    names_put(names, "a.test", 0xc6120007);

    g_assert_null(names_find(names, "a.test", true));
    const Address added = address_from_v4(names_add(names, "a.test", true)->address);

    g_assert_null(address_find_closed_range(&added));
    g_assert_cmpstr(names_find_address(names, 0xc6120007)->text, ==, "a.test");
    names_free(names);
}

/* Version 1, which snapshots hold. */
static const char state_v1[] = "TNET\1"
                               "C\4\xc6\x12\0\7\1\xbb\x9c\x40"
                               "N\6\xc6\x12\0\7a.test";

/* Returns how many names and connections it holds, or -1. */
static int state_count(const void *bytes, size_t size, GError **error)
{
    g_autoptr(GBytes) state = g_bytes_new(bytes, size);
    g_autoptr(GArray) tuples = g_array_new(false, false, sizeof(Tuple));
    Names *names = names_new();
    bool parsed = state_parse(state, names, tuples, error);
    unsigned count = g_list_length((GList *)names_list(names)) + tuples->len;
    names_free(names);
    return parsed ? (int)count : -1;
}

static void test_the_state_keeps_its_format(void)
{
    Names *names = names_new();
    g_autoptr(GByteArray) state = state_begin();
    state_add_connection(state, &(Tuple){0xc6120007, 443, 40000});
    state_add_name(state, names_put(names, "a.test", 0xc6120007));
    names_free(names);
    g_assert_cmpmem(state->data, 5, "TNET\2", 5);
    g_assert_cmpmem(state->data + 5, state->len - 5, &state_v1[5], sizeof state_v1 - 6);

    g_assert_cmpint(state_count(state_v1, sizeof state_v1 - 1, NULL), ==, 2);
    g_assert_cmpint(state_count("TNET\2N\1\x1c\xc6\0\1a", 12, NULL), ==, 1);
    g_assert_cmpint(state_count(state->data, state->len, NULL), ==, 2);
    g_assert_cmpint(state_count(state->data, state->len - 1, NULL), ==, 1);
    g_assert_cmpint(state_count("TNET\1N\1\x0b\0\0\1a", 12, NULL), ==, -1);
    g_assert_cmpint(state_count("TNET\1N\1\xc6\x12\0\1\n", 12, NULL), ==, -1);
    g_autoptr(GError) error = NULL;
    state_count("TNET\3", 5, &error);
    g_assert_error(error, TINE_ERROR, TINE_ERROR_UNSUPPORTED);
}

/* In memory of its exact size, so that the sanitizer sees a read beyond it. */
static uint8_t *mutant_new(const void *original, size_t *size)
{
    if (g_test_rand_bit())
        *size = g_test_rand_int_range(1, (int)*size + 1);
    uint8_t *mutant = g_memdup2(original, *size);
    for (int changes = g_test_rand_int_range(1, 4); changes > 0; changes--)
        mutant[g_test_rand_int_range(0, (int)*size)] = g_test_rand_int();
    return mutant;
}

static void test_damage_never_leads_a_parser_astray(void)
{
    g_autoptr(GByteArray) question = query_new("shop.test");
    g_autoptr(GByteArray) datagram = datagram_new(&tuple, question->data, question->len);
    g_autoptr(GByteArray) segment = segment_new();
    for (int round = 0; round < 50 * 1000; round++) {
        size_t size = sizeof state_v1 - 1;
        g_autofree uint8_t *state = mutant_new(state_v1, &size);
        g_assert_cmpint(state_count(state, size, NULL), <=, 3);

        const GByteArray *original = round % 2 ? datagram : segment;
        size = original->len;
        g_autofree uint8_t *frame = mutant_new(original->data, &size);
        Packet packet;
        if (!packet_parse(frame, size, FROM_GUEST, &packet) || packet.kind == PACKET_ARP)
            continue;
        g_assert_true(packet.data + packet.size <= frame + size);
        g_autoptr(DnsQuery) query = dns_query_parse(packet.data, packet.size);
        g_autoptr(GBytes) answer = query ? answer_with(query, DNS_FOUND, 1) : NULL;
        g_assert_true(!answer || g_bytes_get_size(answer) > 12);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/packet/allow-list", test_only_plain_frames_parse);
    g_test_add_func("/packet/fragments", test_fragments_count_only_as_a_whole_datagram);
    g_test_add_func("/dns/answer", test_an_answer_repeats_the_question);
    g_test_add_func("/dns/dot", test_a_dot_inside_a_label_does_not_pass_for_one_between);
    g_test_add_func("/names/bound", test_names_are_bounded_and_addresses_are_not_given_twice);
    g_test_add_func("/names/ranges",
                    test_a_public_stand_in_does_not_replace_one_that_a_guest_has_cached);
    g_test_add_func("/state/format", test_the_state_keeps_its_format);
    g_test_add_func("/all/mutants", test_damage_never_leads_a_parser_astray);
    return g_test_run();
}
