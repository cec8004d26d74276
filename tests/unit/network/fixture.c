#include "tests/unit/network/fixture.h"

#include <sys/socket.h>

#include "cow-store/base/file.h"
#include "cow-store/base/id.h"
#include "cow-store/base/scope.h"
#include "engine/host/io/tcp-socket.h"
#include "engine/network/formats/bytes.h"
#include "engine/network/formats/dns.h"
#include "engine/network/rules/rule.h"

Policy *policy_from(const char *clauses, GError **error)
{
    g_auto(GStrv) words = g_strsplit(clauses, " ", -1);
    g_autofree char **allow = g_new0(char *, g_strv_length(words) + 1);
    g_autofree char **secrets = g_new0(char *, g_strv_length(words) + 1);
    Record__Policy record = RECORD__POLICY__INIT;
    record.allow = allow;
    record.secrets = secrets;
    for (char **word = words; *word; word++) {
        if (strchr(*word, '@'))
            secrets[record.n_secrets++] = *word;
        else
            allow[record.n_allow++] = *word;
    }
    return policy_new(NULL, NULL, &record, error);
}

GByteArray *query_new(const char *name)
{
    static const uint8_t header[12] = {0x12, 0x34, 1, 0, 0, 1};
    static const uint8_t ending[] = {0, 0, 1, 0, 1};
    GByteArray *query = g_byte_array_append(g_byte_array_new(), header, sizeof header);
    g_auto(GStrv) labels = g_strsplit(name, ".", -1);
    for (char **label = labels; *label; label++) {
        uint8_t length = strlen(*label);
        g_byte_array_append(query, &length, 1);
        g_byte_array_append(query, (uint8_t *)*label, length);
    }
    return g_byte_array_append(query, ending, sizeof ending);
}

void frames_collect(const uint8_t *frame, size_t size, void *frames)
{
    g_ptr_array_add(frames, g_byte_array_append(g_byte_array_new(), frame, size));
}

static void halves_swap(uint8_t *bytes, size_t half)
{
    g_autofree uint8_t *first = g_memdup2(bytes, half);
    memcpy(bytes, bytes + half, half);
    memcpy(bytes + half, first, half);
}

void frame_reverse(GByteArray *frame, bool has_ports)
{
    halves_swap(frame->data, 6);
    halves_swap(frame->data + 26, 4);
    if (has_ports)
        halves_swap(frame->data + 34, 2);
}

GByteArray *datagram_new(const Tuple *tuple, const void *data, size_t size)
{
    g_autoptr(GPtrArray) frames = g_ptr_array_new();
    packet_write_udp(&(FrameSink){frames_collect, frames}, tuple, data, size);
    frame_reverse(frames->pdata[0], true);
    return frames->pdata[0];
}

static void nic_write(const uint8_t *frame, size_t size, void *data)
{
    const Fixture *fixture = data;
    uint8_t length[4];
    put_be32(length, size);
    g_assert_true(file_write(fixture->nic, length, 4) && file_write(fixture->nic, frame, size));
}

Packet guest_receive(Fixture *fixture)
{
    uint8_t length[4];
    g_assert_cmpint(recv(fixture->nic, length, 4, MSG_WAITALL), ==, 4);
    size_t size = get_be32(length);
    g_assert_cmpuint(size, <=, sizeof fixture->frame);
    g_assert_cmpint(recv(fixture->nic, fixture->frame, size, MSG_WAITALL), ==, size);
    Packet packet;
    g_assert_true(packet_parse(fixture->frame, size, TO_GUEST, &packet));
    return packet;
}

void call_send(Call *call, uint8_t flags, const void *data, size_t size)
{
    call->next.tcp.flags = flags;
    call->next.data = data;
    call->next.size = size;
    packet_write_tcp(&call->fixture->from_guest, FROM_GUEST, &call->next);
    call->next.tcp.sequence = packet_sequence_end(&call->next);
}

Packet call_await(Call *call, uint8_t flags)
{
    Packet segment;
    do
        segment = guest_receive(call->fixture);
    while (!tuple_equal(&segment.tuple, &call->next.tuple) || !(segment.tcp.flags & flags));
    call->next.tcp.acknowledged = packet_sequence_end(&segment);
    return segment;
}

Call call_begin(Fixture *fixture, uint16_t guest_port)
{
    Call call = {fixture, {.tuple = {fixture->host, fixture->port, guest_port}}};
    call.next.tcp.sequence = UINT32_MAX - 1000; /* so that it wraps */
    call.next.tcp.window = UINT16_MAX;
    call_send(&call, TH_SYN, NULL, 0);
    return call;
}

Call call_open(Fixture *fixture, uint16_t guest_port, int *server)
{
    Call call = call_begin(fixture, guest_port);
    g_assert_cmpint(call_await(&call, TH_ACK).tcp.flags, ==, TH_SYN | TH_ACK);
    call_send(&call, TH_ACK, NULL, 0);
    *server = accept(fixture->listener, NULL, NULL);
    return call;
}

bool fixture_attach(Fixture *fixture, GBytes *saved, GError **error)
{
    int ends[2];
    g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    fd_clear(&fixture->nic);
    fixture->nic = ends[0];
    return network_attach(fixture->network, ends[1], saved, fixture->state_path, error);
}

static uint32_t guest_look_up(Fixture *fixture, const char *name)
{
    g_autoptr(GByteArray) query = query_new(name);
    g_autoptr(GByteArray) frame =
        datagram_new(&(Tuple){NAME_SERVER_V4, DNS_PORT, 1}, query->data, query->len);
    nic_write(frame->data, frame->len, fixture);
    Packet answer = guest_receive(fixture);
    return get_be32(answer.data + answer.size - 4);
}

static void fixture_set_up(Fixture *fixture, const void *data)
{
    fixture->folder = g_dir_make_tmp("tine-network-XXXXXX", NULL);
    fixture->state_path = g_build_filename(fixture->folder, "state", NULL);
    fixture->vault = vault_open(fixture->folder, NULL);
    fixture->audit = audit_open(fixture->folder, g_main_context_default(), NULL);
    fixture->thread = network_thread_new(fixture->vault, upstreams_new(NULL, NULL));
    g_autofree char *id = id_generate();
    g_autoptr(Trail) trail = audit_trail(fixture->audit, id, "main", NULL, NULL);
    fixture->network = network_new(fixture->thread, trail);

    fixture->listener = tcp_socket_listen("127.0.0.1:0", NULL);
    g_autofree char *address = tcp_socket_get_address(fixture->listener, NULL);
    g_autoptr(Policy) policy = policy_from(address, NULL);
    network_set_policy(fixture->network, policy);
    fixture->port = g_ascii_strtoull(strchr(address, ':') + 1, NULL, 10);

    fixture->nic = -1;
    fixture->from_guest = (FrameSink){nic_write, fixture};
    g_assert_true(fixture_attach(fixture, NULL, NULL));
    fixture->host = guest_look_up(fixture, HOST_NAME);
}

static void fixture_tear_down(Fixture *fixture, const void *data)
{
    network_free(fixture->network);
    network_thread_free(fixture->thread);
    vault_close(fixture->vault);
    audit_close(fixture->audit);
    close(fixture->nic);
    close(fixture->listener);
    g_assert_true(path_remove(fixture->folder, NULL));
    g_free(fixture->state_path);
    g_free(fixture->folder);
}

void fixture_add(const char *path, void (*test)(Fixture *fixture, const void *data))
{
    g_test_add(path, Fixture, NULL, fixture_set_up, test, fixture_tear_down);
}
