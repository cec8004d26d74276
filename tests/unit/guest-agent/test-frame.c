#include "guest-agent/wire/frame.h"
#include "tests/unit/guest-agent/fixture.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(FrameDecoder, frame_decoder_free)

/* Marks everywhere, and payload that looks like the start of a frame. */
static const uint8_t awkward[] = "\xc1S\xc1\xc1L plain \xc1";
static const Frame sample = {FRAME_MESSAGE, 0xc153c1c1, 0xc1, sizeof awkward - 1, awkward};
static const Frame empty = {FRAME_CLOSE, 7, 0xc1000000, 0, awkward};

static GByteArray *encode(const Frame *frame)
{
    GByteArray *bytes = g_byte_array_set_size(g_byte_array_new(), frame_encoded_max(frame));
    return g_byte_array_set_size(bytes, frame_encode(frame, bytes->data));
}

/* Returns how many frames came out, each of which must be `expected`. */
static unsigned feed(FrameDecoder *decoder, const uint8_t *bytes, size_t size,
                     const Frame *expected)
{
    unsigned count = 0;
    Frame frame;
    for (const uint8_t *input = bytes; frame_decode(decoder, &input, bytes + size, &frame);
         count++) {
        g_assert_cmpuint(frame.type, ==, expected->type);
        g_assert_cmpuint(frame.sequence, ==, expected->sequence);
        g_assert_cmpuint(frame.stream, ==, expected->stream);
        g_assert_cmpmem(frame.payload, frame.size, expected->payload, expected->size);
    }
    return count;
}

static void test_encoding_is_fixed(void)
{
    g_autoptr(GByteArray) bytes = encode(&(Frame){FRAME_MESSAGE, 2, 3, 2, (uint8_t *)"a\xc1"});
    static const char expected[] = "\xc1S\2\0\0\0\x11\0\0\0\2\0\0\0\3\0\0\0a\xc1L";
    g_assert_cmpmem(bytes->data, bytes->len, expected, sizeof expected - 1);
}

static void test_split_at_every_byte(const void *frame)
{
    g_autoptr(GByteArray) bytes = encode(frame);
    g_autoptr(FrameDecoder) decoder = frame_decoder_new();
    for (size_t cut = 0; cut < bytes->len; cut++) {
        g_assert_cmpuint(feed(decoder, bytes->data, cut, frame), ==, 0);
        g_assert_cmpuint(feed(decoder, bytes->data + cut, bytes->len - cut, frame), ==, 1);
    }
}

static void test_head_or_tail_alone_is_skipped(void)
{
    g_autoptr(GByteArray) bytes = encode(&sample);
    g_autoptr(GByteArray) next = encode(&empty);
    g_autoptr(FrameDecoder) decoder = frame_decoder_new();
    for (size_t cut = 1; cut < bytes->len; cut++) {
        g_assert_cmpuint(feed(decoder, bytes->data, cut, &empty), ==, 0);
        g_assert_cmpuint(feed(decoder, next->data, next->len, &empty), ==, 1);
        g_assert_cmpuint(feed(decoder, bytes->data + cut, bytes->len - cut, &empty), ==, 0);
        g_assert_cmpuint(feed(decoder, next->data, next->len, &empty), ==, 1);
    }
}

static void test_size_is_bounded(void)
{
    g_autofree uint8_t *marks =
        memset(g_malloc(FRAME_PAYLOAD_MAX + 1), 0xc1, FRAME_PAYLOAD_MAX + 1);
    g_autoptr(FrameDecoder) decoder = frame_decoder_new();
    for (unsigned excess = 0; excess <= 1; excess++) {
        const Frame frame = {FRAME_MESSAGE, 0, 1, FRAME_PAYLOAD_MAX + excess, marks};
        g_autoptr(GByteArray) bytes = encode(&frame);
        g_assert_cmpuint(feed(decoder, bytes->data, bytes->len, &frame), ==, 1 - excess);
    }
}

static void test_recovers_from_noise(void)
{
    g_autoptr(GByteArray) bytes = encode(&sample);
    g_autoptr(FrameDecoder) decoder = frame_decoder_new();
    for (int round = 0; round < 2000; round++) {
        uint8_t noise[64];
        for (size_t i = 0; i < sizeof noise; i++)
            noise[i] = "\xc1SL\0\0\0\0\1"[g_test_rand_int_range(0, 8)];
        Frame frame;
        for (const uint8_t *input = noise;
             frame_decode(decoder, &input, noise + sizeof noise, &frame);)
            g_assert_cmpuint(frame.size, <, sizeof noise);
        g_assert_cmpuint(feed(decoder, bytes->data, bytes->len, &sample), ==, 1);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/frame/encoding-is-fixed", test_encoding_is_fixed);
    g_test_add_data_func("/frame/split-at-every-byte", &sample, test_split_at_every_byte);
    g_test_add_data_func("/frame/empty-split-at-every-byte", &empty, test_split_at_every_byte);
    g_test_add_func("/frame/head-or-tail-alone-is-skipped", test_head_or_tail_alone_is_skipped);
    g_test_add_func("/frame/size-is-bounded", test_size_is_bounded);
    g_test_add_func("/frame/recovers-from-noise", test_recovers_from_noise);
    return g_test_run();
}
