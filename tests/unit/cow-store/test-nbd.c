#include <endian.h>
#include <string.h>
#include <sys/socket.h>

#include "cow-store/base/scope.h"
#include "cow-store/nbd/wire.h"
#include "snapshot/memory/unix-socket.h"
#include "tests/unit/cow-store/server.h"

#define DISK_BYTES (8 * MIB)

/* A disk whose base has holes, under two overlays, with a client that checks nothing itself. */
typedef struct {
    Server *server;
    uint8_t *content;
    Disk *disk;
    Client *client;
} ServedDisk;

static void served_scatter(ServedDisk *served)
{
    for (int i = 0; i < 50; i++) {
        size_t size = 1 + random_below(30000), offset = random_below(DISK_BYTES - size);
        uint8_t *place = memset(served->content + offset, i % 5, size);
        assert_nbd(i % 5 ? nbd_pwrite(served->client, place, size, offset, 0)
                         : nbd_zero(served->client, size, offset, 0));
    }
}

static void served_set_up(ServedDisk *served, const void *data)
{
    served->server = server_new();
    served->content = random_bytes(DISK_BYTES);
    for (size_t hole = 0; hole < 40; hole++)
        memset(served->content + random_below(DISK_BYTES - 50000), 0, 50000);
    Tree base = fixture_put(served->server->fixture, served->content, DISK_BYTES);
    served->disk = server_create_disk(served->server, "disk", &base);
    served->client = server_attach(served->server, served->disk);
    assert_nbd(nbd_set_strict_mode(served->client, 0));
    served_scatter(served);
    disk_seal(served->disk);
    served_scatter(served);
}

static void served_tear_down(ServedDisk *served, const void *data)
{
    assert_client_reads(served->client, served->content + MIB, MIB, MIB);
    nbd_close(served->client);
    disk_free(served->disk);
    g_free(served->content);
    server_free(served->server);
}

static void test_reads_of_any_shape_agree(ServedDisk *served, const void *data)
{
    const size_t sizes[] = {1, 4096, 28672, 32768, 32769, 262144, 262145, MIB, MIB + 4096, 4 * MIB};
    for (size_t round = 0; round < 10 * G_N_ELEMENTS(sizes); round++) {
        size_t size = sizes[round / 10], unit = round % 3 ? PAGE_BYTES : 1;
        size_t offset = random_below((DISK_BYTES - size) / unit) * unit;
        assert_client_reads(served->client, served->content + offset, size, offset);
    }
}

static void test_a_long_write_arrives_whole(ServedDisk *served, const void *data)
{
    g_autofree uint8_t *written = random_bytes(3 * MIB);
    assert_nbd(nbd_pwrite(served->client, written, 3 * MIB, 1001, 0));
    memcpy(served->content + 1001, written, 3 * MIB);
    assert_client_reads(served->client, served->content, DISK_BYTES, 0);
}

static void assert_invalid(int result)
{
    g_assert_cmpint(result, <, 0);
    g_assert_cmpint(nbd_get_errno(), ==, EINVAL);
}

static void test_a_wrong_request_changes_nothing(ServedDisk *served, const void *data)
{
    g_autofree uint8_t *buffer = random_bytes(MIB);
    const uint64_t offsets[] = {DISK_BYTES - MIB + 1, DISK_BYTES, UINT64_MAX - 5};
    for (size_t i = 0; i < G_N_ELEMENTS(offsets); i++) {
        assert_invalid(nbd_pwrite(served->client, buffer, MIB, offsets[i], 0));
        assert_invalid(nbd_pread(served->client, buffer, MIB, offsets[i], 0));
        assert_invalid(nbd_trim(served->client, MIB, offsets[i], 0));
        assert_invalid(nbd_zero(served->client, MIB, offsets[i], 0));
    }
    assert_invalid(nbd_cache(served->client, MIB, 0, 0));
    assert_client_reads(served->client, served->content, DISK_BYTES, 0);
}

/* There are more of them than pipes. Those that leave do so with a reply half sent. */
static void test_clients_that_do_not_read_hold_up_no_other(ServedDisk *served, const void *data)
{
    g_autofree uint8_t *buffer = g_malloc(MIB);
    Client *stalled[24];
    for (size_t i = 0; i < G_N_ELEMENTS(stalled); i++) {
        stalled[i] = server_attach(served->server, served->disk);
        for (int request = 0; request < 8; request++)
            assert_nbd(nbd_aio_pread(stalled[i], buffer, MIB, 0, NBD_NULL_COMPLETION, 0));
    }
    served_scatter(served);
    for (size_t i = 0; i < G_N_ELEMENTS(stalled); i++) {
        assert_client_reads(served->client, served->content + 2 * MIB, MIB, 2 * MIB);
        nbd_close(stalled[i]);
    }
}

/* Sends all of it after the greeting, and gives the answer to it, or 0 if the server hangs up. */
static uint32_t answer_to(const ServedDisk *served, WireOption option, const void *data,
                          size_t size)
{
    auto_fd int fd = -1;
    assert_ok((fd = unix_socket_connect(served->server->socket_path, &error)) >= 0);
    WireGreeting greeting;
    g_assert_cmpint(recv(fd, &greeting, sizeof greeting, MSG_WAITALL), ==, sizeof greeting);
    send(fd, &(uint32_t){htobe32(WIRE_FIXED_NEWSTYLE)}, sizeof(uint32_t), MSG_NOSIGNAL);
    send(fd, &option, sizeof option, MSG_NOSIGNAL);
    send(fd, data, size, MSG_NOSIGNAL);
    WireOptionReply reply = {0};
    recv(fd, &reply, sizeof reply, MSG_WAITALL);
    return be32toh(reply.answer);
}

static void test_a_wrong_handshake_is_refused(ServedDisk *served, const void *data)
{
    const struct {
        uint32_t option, length;
        const char *data;
        uint32_t answer;
    } cases[] = {
        {WIRE_OPTION_GO, 7, "\0\0\0\1x\0\0", WIRE_ANSWER_UNKNOWN},
        {WIRE_OPTION_GO, 7, "\377\377\377\377x\0\0", WIRE_ANSWER_INVALID},
        {WIRE_OPTION_INFO, 2, "\0\0", WIRE_ANSWER_INVALID},
        {3 /* list the exports */, 0, "", WIRE_ANSWER_UNSUPPORTED},
        {WIRE_OPTION_ABORT, 0, "", WIRE_ANSWER_ACK},
        {WIRE_OPTION_EXPORT_NAME, 1, "x", 0},
        {WIRE_OPTION_GO, UINT32_MAX, NULL, 0},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        WireOption option = {htobe64(WIRE_OPTION_MAGIC), htobe32(cases[i].option),
                             htobe32(cases[i].length)};
        uint32_t answer =
            answer_to(served, option, cases[i].data ?: "", cases[i].data ? cases[i].length : 0);
        g_assert_cmphex(answer, ==, cases[i].answer);
    }
    g_assert_cmphex(answer_to(served, (WireOption){0}, "", 0), ==, 0);
}

static void add(const char *path, void (*test)(ServedDisk *served, const void *data))
{
    g_test_add(path, ServedDisk, NULL, served_set_up, test, served_tear_down);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add("/nbd/reads-of-any-shape-agree", test_reads_of_any_shape_agree);
    add("/nbd/a-long-write-arrives-whole", test_a_long_write_arrives_whole);
    add("/nbd/a-wrong-request-changes-nothing", test_a_wrong_request_changes_nothing);
    add("/nbd/clients-that-do-not-read-hold-up-no-other",
        test_clients_that_do_not_read_hold_up_no_other);
    add("/nbd/a-wrong-handshake-is-refused", test_a_wrong_handshake_is_refused);
    return g_test_run();
}
