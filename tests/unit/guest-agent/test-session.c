#include "guest-agent/wire/session.h"
#include "tests/unit/guest-agent/fixture.h"

typedef struct {
    Outbox *outbox;
    Session *session;
    FrameDecoder *decoder;
    Channel *channel;
} Side;

/* Two sides with one channel open between them. */
typedef struct {
    Side host;
    Side guest;
} Pair;

/* Carries up to `limit` bytes, and returns how many. */
static size_t carry(Side *from, Side *to, size_t limit)
{
    size_t total = 0;
    const uint8_t *bytes;
    for (size_t size; total < limit && (size = outbox_peek(from->outbox, &bytes)); total += size) {
        size = MIN(size, limit - total);
        Frame frame;
        for (const uint8_t *input = bytes; frame_decode(to->decoder, &input, bytes + size, &frame);)
            g_assert_true(session_accept(to->session, &frame));
        outbox_advance(from->outbox, size);
    }
    return total;
}

static void side_init(Side *side, SessionSide which)
{
    side->outbox = outbox_new();
    side->session = session_new(which, side->outbox);
    side->decoder = frame_decoder_new();
    outbox_start(side->outbox);
}

static void side_clear(Side *side)
{
    g_clear_pointer(&side->channel, channel_release);
    session_free(side->session);
    outbox_free(side->outbox);
    frame_decoder_free(side->decoder);
}

static void pair_init(Pair *pair)
{
    side_init(&pair->host, SESSION_HOST);
    side_init(&pair->guest, SESSION_GUEST);
    pair->host.channel = session_open(pair->host.session, owned_frame_pack(FRAME_OPEN, 0, NULL));
    carry(&pair->host, &pair->guest, SIZE_MAX);
    pair->guest.channel = session_next_changed(pair->guest.session);
    free(channel_take(pair->guest.channel));
}

static void pair_clear(Pair *pair)
{
    side_clear(&pair->host);
    side_clear(&pair->guest);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Pair, pair_clear)

static void send_filled(Channel *channel, int value, size_t size)
{
    g_autofree uint8_t *bytes = memset(g_malloc(size), value, size);
    Agent__Data data = AGENT__DATA__INIT;
    data.data = (ProtobufCBinaryData){size, bytes};
    g_assert_true(channel_send(channel, FRAME_MESSAGE, &data.base));
}

static void expect_filled(Channel *channel, int value)
{
    g_autofree OwnedFrame *owned = channel_take(channel);
    g_assert_nonnull(owned);
    g_assert_cmpint(owned->bytes[owned->frame.size - 1], ==, value);
}

/* Returns whether the cut fell within what there was to send. */
static bool resume_after_cut(size_t cut, bool towards_guest)
{
    g_auto(Pair) pair;
    pair_init(&pair);
    Side *from = towards_guest ? &pair.host : &pair.guest;
    Side *to = towards_guest ? &pair.guest : &pair.host;
    for (int value = 0xc0; value <= 0xc2; value++)
        send_filled(from->channel, value, 5);
    bool within = carry(from, to, cut) == cut;

    outbox_stop(from->outbox);
    outbox_start(from->outbox);
    outbox_stop(to->outbox);
    outbox_start(to->outbox);
    if (cut % 2)
        carry(to, from, SIZE_MAX);
    carry(from, to, SIZE_MAX);
    for (int value = 0xc0; value <= 0xc2; value++)
        expect_filled(to->channel, value);
    g_assert_null(channel_take(to->channel));
    return within;
}

static void test_each_message_arrives_once_after_a_cut_at_any_byte(void)
{
    for (int direction = 0; direction <= 1; direction++)
        for (size_t cut = 0; resume_after_cut(cut, direction); cut++)
            continue;
}

static void test_ending_waits_behind_messages_that_lack_credit(void)
{
    g_auto(Pair) pair;
    pair_init(&pair);
    for (int i = 0; i < 100; i++)
        send_filled(pair.guest.channel, i, LINK_CHUNK_BYTES);
    channel_send(pair.guest.channel, FRAME_END, NULL);
    g_clear_pointer(&pair.guest.channel, channel_release);

    for (int i = 0; i < 100; i++) {
        size_t carried = carry(&pair.guest, &pair.host, SIZE_MAX);
        g_assert_cmpuint(carried, <, CHANNEL_WINDOW + LINK_CHUNK_BYTES);
        expect_filled(pair.host.channel, i);
        carry(&pair.host, &pair.guest, SIZE_MAX);
        g_assert_cmpuint(outbox_cost(pair.guest.outbox), <, CHANNEL_WINDOW);
    }
    g_assert_cmpint(channel_state(pair.host.channel), ==, CHANNEL_ENDED);
}

static void test_only_a_cancel_counts_as_one(void)
{
    g_auto(Pair) cancelled;
    pair_init(&cancelled);
    g_clear_pointer(&cancelled.host.channel, channel_release);
    carry(&cancelled.host, &cancelled.guest, SIZE_MAX);
    g_assert_cmpint(channel_state(cancelled.guest.channel), ==, CHANNEL_CANCELLED);

    g_auto(Pair) lost;
    pair_init(&lost);
    session_restart(lost.guest.session);
    g_assert_cmpint(channel_state(lost.guest.channel), ==, CHANNEL_LOST);
}

static void test_violations_are_refused(void)
{
    static const uint8_t one[] = {1, 0, 0, 0};
    static const Frame violations[] = {
        {FRAME_MESSAGE, .sequence = 1, .stream = 1},
        {FRAME_ACK, .sequence = 2},
        {FRAME_OPEN, .stream = 2},
        {FRAME_CANCEL, .stream = 1},
        {FRAME_CREDIT, .stream = 1, .size = 3, .payload = one},
        {FRAME_CREDIT, .stream = 1, .size = 4, .payload = one},
        {FRAME_CLOSE, .stream = 1, .size = 4, .payload = one},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(violations); i++) {
        g_auto(Pair) pair;
        pair_init(&pair);
        g_assert_false(session_accept(pair.host.session, &violations[i]));
    }
}

static void test_empty_messages_use_up_credit(void)
{
    g_auto(Pair) pair;
    pair_init(&pair);
    Frame frame = {FRAME_MESSAGE, .stream = 1};
    while (session_accept(pair.host.session, &frame))
        frame.sequence++;
    g_assert_cmpuint(frame.sequence, ==, CHANNEL_WINDOW / frame_cost(&frame));
}

static void test_a_peer_that_never_acknowledges_stops_senders(void)
{
    g_auto(Pair) pair;
    pair_init(&pair);
    Frame credit = {FRAME_CREDIT, .stream = 1, .size = 4, .payload = (uint8_t[]){0, 0, 1, 0}};
    for (; channel_is_writable(pair.host.channel); credit.sequence++) {
        send_filled(pair.host.channel, 0, 65536 - 64 - 4);
        g_assert_true(session_accept(pair.host.session, &credit));
        g_assert_cmpuint(outbox_cost(pair.host.outbox), <, 5 << 20);
    }
    g_assert_true(
        session_accept(pair.host.session, &(Frame){FRAME_ACK, .sequence = credit.sequence}));
    g_assert_true(channel_is_writable(pair.host.channel));
}

static void test_unknown_frames_are_passed_over(void)
{
    g_auto(Pair) pair;
    pair_init(&pair);
    g_assert_true(session_accept(pair.host.session, &(Frame){.type = 9, .sequence = 77}));
    g_assert_true(session_accept(pair.host.session, &(Frame){.type = 99, .stream = 1}));
    g_assert_true(
        session_accept(pair.host.session, &(Frame){FRAME_END, .sequence = 1, .stream = 1}));
    g_assert_cmpint(channel_state(pair.host.channel), ==, CHANNEL_ENDED);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/session/cut-at-any-byte",
                    test_each_message_arrives_once_after_a_cut_at_any_byte);
    g_test_add_func("/session/ending-waits", test_ending_waits_behind_messages_that_lack_credit);
    g_test_add_func("/session/cancel", test_only_a_cancel_counts_as_one);
    g_test_add_func("/session/violations", test_violations_are_refused);
    g_test_add_func("/session/empty-messages", test_empty_messages_use_up_credit);
    g_test_add_func("/session/no-acknowledgement",
                    test_a_peer_that_never_acknowledges_stops_senders);
    g_test_add_func("/session/unknown-frames", test_unknown_frames_are_passed_over);
    return g_test_run();
}
