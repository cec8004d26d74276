/* The link against a guest that the test plays by hand. */
#include <sys/socket.h>

#include "cow-store/base/file.h"
#include "guest-agent/wire/session.h"
#include "tests/unit/guest-agent/fixture.h"

typedef struct {
    Link *link;
    int fd;
    FrameDecoder *decoder;
    uint32_t sequence;
    uint32_t stream;
    Exchange *exchange;
} Guest;

/* The payload lasts until the next call. */
static Frame guest_await(Guest *guest, FrameType type)
{
    for (;;) {
        uint8_t byte;
        RUN_UNTIL(recv(guest->fd, &byte, 1, MSG_DONTWAIT) == 1);
        const uint8_t *input = &byte;
        Frame frame;
        if (frame_decode(guest->decoder, &input, &byte + 1, &frame) && frame.type == type)
            return frame;
    }
}

static void guest_send(Guest *guest, uint32_t type, const void *payload, size_t size)
{
    const Frame frame = {type, type >= FRAME_OPEN ? guest->sequence++ : 0, guest->stream, size,
                         payload};
    g_autofree uint8_t *bytes = g_malloc(frame_encoded_max(&frame));
    g_assert_true(file_write(guest->fd, bytes, frame_encode(&frame, bytes)));
    run_until_idle();
}

static void guest_send_message(Guest *guest, FrameType type, const ProtobufCMessage *message)
{
    g_autofree OwnedFrame *owned = owned_frame_pack(type, 0, message);
    guest_send(guest, type, owned->bytes, owned->frame.size);
}

/* Answers a Hello, and takes up a new stream of ProcessEvents. */
static void guest_begin(Guest *guest)
{
    const Frame frame = guest_await(guest, FRAME_HELLO);
    Agent__Hello *hello = frame_unpack(&frame, &agent__hello__descriptor);
    Agent__Welcome welcome = AGENT__WELCOME__INIT;
    welcome.protocol = PROTOCOL_VERSION;
    welcome.nonce = hello->nonce;
    agent__hello__free_unpacked(hello, NULL);
    guest_send_message(guest, FRAME_WELCOME, &welcome.base);

    g_clear_pointer(&guest->exchange, exchange_free);
    guest->exchange =
        exchange_open(guest->link, REQUEST(PING, ping, EMPTY), &agent__process_event__descriptor);
    guest->sequence = 0;
    guest->stream = guest_await(guest, FRAME_OPEN).stream;
}

static void guest_connect(Guest *guest)
{
    int sockets[2];
    g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
    guest->fd = sockets[1];
    link_attach(guest->link, sockets[0], LINK_NEW_SESSION);
    guest_begin(guest);
}

static void guest_set_up(Guest *guest, const void *data)
{
    *guest = (Guest){.link = link_new(g_main_context_default()), .decoder = frame_decoder_new()};
    guest_connect(guest);
}

static void guest_tear_down(Guest *guest, const void *data)
{
    exchange_free(guest->exchange);
    link_unref(guest->link);
    frame_decoder_free(guest->decoder);
    close(guest->fd);
}

static void test_an_error_is_one_printable_line(Guest *guest, const void *data)
{
    Agent__Status status = AGENT__STATUS__INIT;
    status.code = 1234;
    static char text[] = "caf\xc3\xa9\n\033[2J\xc2\x9b\xe2\x80\xae\xe2\x80\xa8\0%s\xff\xc3";
    status.message = (ProtobufCBinaryData){sizeof text - 1, (uint8_t *)text};
    guest_send_message(guest, FRAME_END, &status.base);
    exchange_expect_error(
        guest->exchange, TINE_ERROR_FAILED,
        "caf\xc3\xa9\\n\\x1b[2J\\xc2\\x9b\\xe2\\x80\\xae\\xe2\\x80\\xa8\\x00%s\\xff\\xc3");
}

static void test_strings_are_valid_and_unknown_fields_are_dropped(Guest *guest, const void *data)
{
    /* started { command: "a\xff", 15: 1 } */
    guest_send(guest, FRAME_MESSAGE, "\x0a\x06\x1a\x02\x61\xff\x78\x01", 8);
    const Agent__ProcessEvent *event = guest->exchange->messages->pdata[0];
    g_assert_cmpstr(event->started->command[0], ==, "a\xef\xbf\xbd");
    g_assert_cmpuint(event->started->base.n_unknown_fields, ==, 0);
}

static void test_a_malformed_message_cancels_its_stream(Guest *guest, const void *data)
{
    guest_send(guest, FRAME_MESSAGE, "\x0a\x7f", 2);
    exchange_expect_error(guest->exchange, TINE_ERROR_FAILED, "malformed ProcessEvent");
    g_assert_cmpuint(guest_await(guest, FRAME_CANCEL).stream, ==, guest->stream);
}

static void test_sending_without_credit_ends_the_session(Guest *guest, const void *data)
{
    static const uint8_t filler[16 * 1024];
    link_stream_set_paused(guest->exchange->stream, true);
    for (size_t sent = 0; sent <= CHANNEL_WINDOW; sent += sizeof filler)
        guest_send(guest, FRAME_MESSAGE, filler, sizeof filler);
    exchange_expect_error(guest->exchange, TINE_ERROR_UNAVAILABLE, "broke the protocol");
}

static void test_a_restarted_agent_gets_a_new_session(Guest *guest, const void *data)
{
    guest_send(guest, FRAME_RESET, "", 0);
    exchange_expect_error(guest->exchange, TINE_ERROR_UNAVAILABLE, "restarted");
    guest_begin(guest);
    guest_send(guest, FRAME_END, "", 0);
    exchange_expect_success(guest->exchange);
}

static void test_an_ending_outlasts_its_session(Guest *guest, const void *data)
{
    link_stream_set_paused(guest->exchange->stream, true);
    guest_send(guest, FRAME_MESSAGE, "", 0);
    guest_send(guest, FRAME_END, "", 0);
    link_detach(guest->link, "the VM was stopped");
    link_stream_set_paused(guest->exchange->stream, false);
    exchange_expect_success(guest->exchange);
    g_assert_cmpuint(guest->exchange->messages->len, ==, 1);
}

static void test_random_frames_do_no_harm(Guest *guest, const void *data)
{
    for (int round = 0; round < 500; round++) {
        for (int i = 0; i < 10; i++) {
            uint8_t payload[12];
            size_t size = g_test_rand_int_range(0, sizeof payload);
            for (size_t j = 0; j < size; j++)
                payload[j] = "\0\1\2\4\x08\x0a\x12\x1a\x22\xff"[g_test_rand_int_range(0, 10)];
            guest_send(guest, g_test_rand_bit() ? FRAME_MESSAGE : g_test_rand_int_range(0, 24),
                       payload, size);
        }
        close(guest->fd);
        guest_connect(guest);
    }
    guest_send(guest, FRAME_END, "", 0);
    exchange_expect_success(guest->exchange);
}

static void add(const char *name, void (*test)(Guest *, const void *))
{
    g_test_add(name, Guest, NULL, guest_set_up, test, guest_tear_down);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add("/hostile/error-text", test_an_error_is_one_printable_line);
    add("/hostile/strings", test_strings_are_valid_and_unknown_fields_are_dropped);
    add("/hostile/malformed", test_a_malformed_message_cancels_its_stream);
    add("/hostile/no-credit", test_sending_without_credit_ends_the_session);
    add("/hostile/restart", test_a_restarted_agent_gets_a_new_session);
    add("/hostile/ending", test_an_ending_outlasts_its_session);
    add("/hostile/random", test_random_frames_do_no_harm);
    return g_test_run();
}
