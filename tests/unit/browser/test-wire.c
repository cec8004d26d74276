#include "engine/operations/browser/response.h"
#include "engine/operations/browser/websocket.h"

#define BYTES(text) text, sizeof(text) - 1

enum {
    MESSAGE_BYTES_MAX = 1024 * 1024,
};

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ByteQueue, byte_queue_clear)

/* Feeds the bytes `step` at a time, and returns the messages, each followed by "|". */
static char *read_all(const void *bytes, size_t size, size_t step, GError **error)
{
    g_auto(ByteQueue) input = {0};
    g_auto(ByteQueue) output = {0};
    g_autoptr(Websocket) websocket = websocket_new(&input, &output, MESSAGE_BYTES_MAX);
    g_autoptr(GString) all = g_string_new("");
    for (size_t offset = 0; offset < size; offset += step) {
        byte_queue_append(&input, (const char *)bytes + offset, MIN(step, size - offset));
        while (true) {
            g_autoptr(GByteArray) message = NULL;
            if (!websocket_read(websocket, &message, error))
                return NULL;
            if (!message)
                break;
            g_string_append_c(g_string_append_len(all, (char *)message->data, message->len), '|');
        }
    }
    g_assert_cmpuint(output.size, ==, 0);
    return g_strdup(all->str);
}

static void test_messages_are_whole_however_they_are_divided(void)
{
    /* A message, an empty one, and one in three frames with a ping among them. */
    const char frames[] = "\x81\x03one\x81\x00\x01\x02th\x89\x01!\x00\x00\x80\x03ree";
    for (size_t step = 1; step < sizeof frames; step++) {
        g_autofree char *messages = read_all(BYTES(frames), step, NULL);
        g_assert_cmpstr(messages, ==, "one||three|");
    }
}

static void test_what_is_written_reads_back(void)
{
    const size_t sizes[] = {1, 125, 126, 65535, 65536, MESSAGE_BYTES_MAX};
    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++) {
        g_auto(ByteQueue) input = {0};
        g_auto(ByteQueue) output = {0};
        g_autoptr(Websocket) websocket = websocket_new(&input, &output, MESSAGE_BYTES_MAX);
        g_autofree char *text = g_strnfill(sizes[i], 'x');

        websocket_write(websocket, text);

        g_assert_true(byte_queue_front(&output)[1] & 0x80); /* masked */
        g_autofree char *read = read_all(byte_queue_front(&output), output.size, 5000, NULL);
        g_autofree char *expected = g_strconcat(text, "|", NULL);
        g_assert_cmpstr(read, ==, expected);
    }
}

static void expect_failure(const void *bytes, size_t size, TineError code)
{
    g_autoptr(GError) error = NULL;
    g_assert_null(read_all(bytes, size, size, &error));
    g_assert_error(error, TINE_ERROR, (int)code);
}

static void test_a_message_is_bounded_across_its_frames(void)
{
    g_autoptr(GString) frames = g_string_new("");
    while (frames->len < (size_t)2 * MESSAGE_BYTES_MAX)
        g_string_append_len(frames, "\x00\x10ghijklmnopqrstuv", 2 + 0x10);

    expect_failure(frames->str, frames->len, TINE_ERROR_EXHAUSTED);
    expect_failure(BYTES("\x81\x7f\x7f\xff\xff\xff\xff\xff\xff\xffx"), TINE_ERROR_EXHAUSTED);
}

static void test_a_close_and_a_breach_are_told_apart(void)
{
    expect_failure(BYTES("\x88\x00"), TINE_ERROR_UNAVAILABLE);
    expect_failure(BYTES("\x81\x7e\x00\x01x"), TINE_ERROR_FAILED);
}

static void test_a_head_is_taken_once_it_is_whole(void)
{
    g_auto(ByteQueue) input = {0};
    ResponseHead head = {0};
    for (const char *next = "HTTP/1.1 200 OK\r\nContent-Length:2\r\n\r"; *next; next++) {
        byte_queue_append(&input, next, 1);
        g_assert_true(response_head_take(&input, &head, NULL));
        g_assert_cmpuint(head.status, ==, 0);
    }
    byte_queue_append(&input, BYTES("\n[]"));

    g_assert_true(response_head_take(&input, &head, NULL));

    g_assert_cmpuint(head.status, ==, 200);
    g_assert_cmpuint(head.body_bytes, ==, 2);
    g_assert_cmpmem(byte_queue_front(&input), input.size, "[]", 2);
}

static void expect_bad_head(const char *bytes, size_t size)
{
    g_auto(ByteQueue) input = {0};
    byte_queue_append(&input, bytes, size);
    g_autoptr(GError) error = NULL;
    g_assert_false(response_head_take(&input, &(ResponseHead){0}, &error));
    g_assert_error(error, TINE_ERROR, TINE_ERROR_WRONG_STATE);
}

static void test_a_bad_or_endless_head_is_refused(void)
{
    g_autofree char *endless = g_strnfill((size_t)16 * 1024, 'H');
    expect_bad_head(endless, strlen(endless));
    expect_bad_head(BYTES("\r\n\r\n"));
    expect_bad_head(BYTES("HELO\r\n\r\n"));
    expect_bad_head(BYTES("HTTP/1.1 200 OK\r\nA\0: b\r\n\r\n"));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/wire/messages-are-whole-however-they-are-divided",
                    test_messages_are_whole_however_they_are_divided);
    g_test_add_func("/wire/what-is-written-reads-back", test_what_is_written_reads_back);
    g_test_add_func("/wire/a-message-is-bounded-across-its-frames",
                    test_a_message_is_bounded_across_its_frames);
    g_test_add_func("/wire/a-close-and-a-breach-are-told-apart",
                    test_a_close_and_a_breach_are_told_apart);
    g_test_add_func("/wire/a-head-is-taken-once-it-is-whole",
                    test_a_head_is_taken_once_it_is_whole);
    g_test_add_func("/wire/a-bad-or-endless-head-is-refused",
                    test_a_bad_or_endless_head_is_refused);
    return g_test_run();
}
