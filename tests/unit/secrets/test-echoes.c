/* A server that sends a value back. */
#include "cow-store/base/scope.h"
#include "engine/network/secrets/http/mask.h"
#include "tests/unit/secrets/fixture.h"

#define CHUNKED_OK OK "Transfer-Encoding: chunked\r\n\r\n"
#define UPGRADE "Connection: Upgrade\r\nUpgrade: websocket\r\n"

static char *mask_in_two(const Mask *mask, const char *text, size_t cut, MoreInput more)
{
    Unmasked input = {0};
    ByteQueue output = {0};
    byte_queue_append(&input.bytes, text, cut);
    mask_apply(mask, &input, &output, more, false);
    byte_queue_append(&input.bytes, text + cut, strlen(text) - cut + 1);
    mask_apply(mask, &input, &output, MORE_NONE, false);
    char *masked = g_strdup((const char *)byte_queue_front(&output));
    byte_queue_clear(&input.bytes);
    byte_queue_clear(&output);
    return masked;
}

/* How many bytes of `text` the guest gets. */
static size_t mask_let_through(const Mask *mask, const char *text, MoreInput more)
{
    Unmasked input = {0};
    ByteQueue output = {0};
    byte_queue_append(&input.bytes, text, strlen(text));
    mask_apply(mask, &input, &output, more, false);
    size_t size = output.size;
    byte_queue_clear(&input.bytes);
    byte_queue_clear(&output);
    return size;
}

static void test_a_value_is_found_wherever_it_is_cut(Fixture *fixture, const void *data)
{
    g_autoptr(Mask) mask = mask_new(NULL);
    mask_add(mask, "abab", "1");
    mask_add(mask, "ababc", "2");
    const char *text = "aababc\nabababc aba ababab";
    for (size_t cut = 0; cut <= strlen(text); cut++) {
        g_autofree char *masked = mask_in_two(mask, text, cut, MORE_SOON);
        g_assert_cmpstr(masked, ==, "a2\n1abc aba 1ab");
    }
}

static void test_what_is_held_tells_nothing(Fixture *fixture, const void *data)
{
    g_autoptr(Mask) mask = mask_new(NULL);
    mask_add_encodings(mask, VALUE, "$");
    for (const char *const *guess = (const char *const[]){"is s3cr3", "is s3cr4", NULL}; *guess;
         guess++) {
        g_assert_cmpuint(mask_let_through(mask, *guess, MORE_SOON), ==, strlen("is "));
    }
}

static void test_the_rest_of_a_value_is_found_after_a_pause(Fixture *fixture, const void *data)
{
    g_autoptr(Mask) mask = mask_new(NULL);
    mask_add(mask, "abcdef", "$");
    g_autofree char *masked = mask_in_two(mask, "abcdef-abcdef-abcdef", 9, MORE_LATE);
    g_assert_cmpstr(masked, ==, "$-ab****-$");
}

static void test_a_pause_or_a_break_confirms_only_one_guess(Fixture *fixture, const void *data)
{
    const MoreInput cuts[] = {MORE_LATE, MORE_LOST};
    for (size_t i = 0; i < G_N_ELEMENTS(cuts); i++) {
        g_autoptr(Mask) mask = mask_new(NULL);
        mask_add_encodings(mask, VALUE, "$");
        g_assert_cmpuint(mask_let_through(mask, "is s3cr4", cuts[i]), ==, strlen("is s3cr4"));
        g_assert_cmpuint(mask_let_through(mask, "is s3cr3", cuts[i]), ==, strlen("is "));
        g_assert_cmpuint(mask_let_through(mask, "is s3cr4", cuts[i]), ==, strlen("is "));
    }
}

static void test_a_cut_value_holds_up_no_other_secret(Fixture *fixture, const void *data)
{
    g_autoptr(GHashTable) cut_values = cut_values_new();
    g_autoptr(Mask) both = mask_new(cut_values);
    g_autoptr(Mask) same = mask_new(cut_values);
    g_autoptr(Mask) other = mask_new(cut_values);
    mask_add_encodings(both, "ghp_first", "$");
    mask_add_encodings(both, "key_second", "$");
    mask_add_encodings(same, "ghp_first", "$");
    mask_add_encodings(other, "key_second", "$");

    g_assert_cmpuint(mask_let_through(both, "is ghp_", MORE_LATE), ==, strlen("is "));
    g_assert_cmpuint(mask_let_through(both, "is key_", MORE_LATE), ==, strlen("is "));
    g_assert_cmpuint(mask_let_through(same, "is word", MORE_LATE), ==, strlen("is "));
    g_assert_cmpuint(mask_let_through(other, "is word", MORE_LATE), ==, strlen("is word"));
}

/* A guest can make any number of these from one value. */
static void test_a_guess_at_basic_credentials_counts_for_the_value(Fixture *fixture,
                                                                   const void *data)
{
    g_autoptr(GHashTable) cut_values = cut_values_new();
    g_autoptr(Mask) first = mask_new(cut_values);
    g_autoptr(Mask) next = mask_new(cut_values);
    mask_add(first, "YWI6czNjcjN0", "$");
    mask_add_encodings(first, "s3cr3t", "$");
    mask_add_encodings(next, "s3cr3t", "$");

    g_assert_cmpuint(mask_let_through(first, "is YWI6c", MORE_LATE), ==, strlen("is "));
    g_assert_cmpuint(mask_let_through(next, "is word", MORE_LATE), ==, strlen("is "));
}

/* The server reads each body here, but one that did not would take the last for a request. */
static void test_no_secret_follows_a_body_with_a_request_line(Fixture *fixture, const void *data)
{
    static const char *const bodies[][2] = {
        {"{\"text\": \"GET / HT", "TP/1.1\\r\\n\"}\n"},
        {"POST /echo HT", "TP/1.1\r\nContent-Length: 99\r\n\r\n"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(bodies); i++) {
        g_autofree char *head = g_strdup_printf(
            "POST / HTTP/1.1\r\nHost: " HOST "\r\nAuthorization: $\r\nContent-Length: %zu\r\n\r\n",
            strlen(bodies[i][0]) + strlen(bodies[i][1]));
        assert_has(fixture_ask(fixture, head), VALUE);
        for (size_t piece = 0; piece < 2; piece++) {
            end_say(&fixture->guest, bodies[i][piece]);
            assert_hears(&fixture->server, bodies[i][piece]);
        }
        if (i == G_N_ELEMENTS(bodies) - 1)
            end_say(&fixture->guest, GET_WITH_SECRET);
        end_say(&fixture->server, EMPTY_OK);
        assert_hears(&fixture->guest, EMPTY_OK);
    }
    g_assert_cmpstr(end_receive_head(&fixture->server), ==, "");
}

static void test_other_encodings_are_found(Fixture *fixture, const void *data)
{
    g_autoptr(Mask) mask = mask_new(NULL);
    mask_add_encodings(mask, VALUE, "$");
    g_autofree char *masked = mask_in_two(mask,
                                          "s3cr3t%2F%22value%22%2B0123456789 "
                                          "s3cr3t/\\\"value\\\"+0123456789 "
                                          "s3cr3t\\/\\\"value\\\"+0123456789",
                                          0, MORE_SOON);
    g_assert_cmpstr(masked, ==, "$ $ $");
    for (const char *text = "ab:" VALUE; *text != *VALUE; text++) {
        g_autofree char *encoded = g_base64_encode((const guchar *)text, strlen(text));
        g_autofree char *rest = mask_in_two(mask, encoded, 0, MORE_SOON);
        g_assert_cmpuint(strlen(rest), <=, strlen("YWI6$Q=="));
    }
}

static void test_a_short_body_gets_a_new_length(Fixture *fixture, const void *data)
{
    fixture_ask(fixture, GET "\r\n");
    end_say(&fixture->server,
            "HTTP/1.1 401 " VALUE "\r\nContent-Length: 27\r\nX-Got: " VALUE "\r\n\r\n<" VALUE ">");
    assert_hears(&fixture->guest, "HTTP/1.1 401 $\r\nContent-Length: 46\r\nX-Got: $\r\n\r\n<$>");
}

static void test_a_long_body_keeps_its_length(Fixture *fixture, const void *data)
{
    fixture_ask(fixture, GET_WITH_SECRET);
    end_say(&fixture->server, OK "Content-Length: 1000000\r\n\r\n" VALUE "\n");
    assert_hears(&fixture->guest, OK "Content-Length: 1000000\r\n\r\n");
    g_autofree char *expected = g_strdup_printf("%.*s\n", (int)strlen(VALUE), fixture->placeholder);
    assert_hears(&fixture->guest, expected);
}

static void test_a_value_is_found_across_chunks(Fixture *fixture, const void *data)
{
    fixture_ask(fixture, GET_WITH_SECRET);
    end_say(&fixture->server, CHUNKED_OK);
    for (const char *next = "<" VALUE "> s3cr"; *next; next++)
        end_say(&fixture->server, (char[]){'1', '\r', '\n', *next, '\r', '\n', '\0'});
    end_say(&fixture->server, "0\r\nX-Got: " VALUE "\r\n\r\n");
    assert_hears(&fixture->guest, CHUNKED_OK);
    g_assert_cmpstr(end_receive_chunks(&fixture->guest), ==, "<$> s3cr");
}

static void test_only_the_last_word_waits(Fixture *fixture, const void *data)
{
    fixture_ask(fixture, GET_WITH_SECRET);
    end_say(&fixture->server, OK "\r\nwaiting... s3cr");
    assert_hears(&fixture->guest, OK "\r\nwaiting... ");
    end_say(&fixture->server, VALUE + strlen("s3cr"));
    fd_clear(&fixture->server.fd);
    g_assert_cmpstr(end_receive(&fixture->guest, NULL), ==, "$");
}

static void test_basic_credentials_go_both_ways(Fixture *fixture, const void *data)
{
    g_autofree char *credentials = g_strconcat("git:", fixture->placeholder, NULL);
    g_autofree char *sent = g_base64_encode((const guchar *)credentials, strlen(credentials));
    g_autofree char *real = g_base64_encode((const guchar *)"git:" VALUE, strlen("git:" VALUE));
    g_autofree char *request = g_strdup_printf(GET "Authorization: Basic %s\r\n\r\n", sent);
    const char *head = fixture_ask(fixture, request);
    assert_has(head, real);

    g_autofree char *response = g_strconcat(CHUNKED_OK "28\r\n", real, "\r\n0\r\n\r\n", NULL);
    end_say(&fixture->server, response);
    assert_hears(&fixture->guest, CHUNKED_OK);
    g_assert_cmpstr(end_receive_chunks(&fixture->guest), ==, sent);
}

static void test_an_echo_cannot_be_packed_or_sliced(Fixture *fixture, const void *data)
{
    const char *head =
        fixture_ask(fixture, GET "X-Key: $\r\nAccept-Encoding: gzip\r\nRange: bytes=3-4\r\n\r\n");
    g_assert_cmpstr(head, ==, GET "Accept-Encoding: identity\r\nX-Key: " VALUE "\r\n\r\n");
    end_say(&fixture->server, OK "Content-Encoding: gzip\r\nContent-Length: 6\r\n\r\npacked");
    const char *response = end_receive(&fixture->guest, NULL);
    assert_has(response, "HTTP/1.1 502 ");
    g_assert_null(strstr(response, "packed"));
}

static void test_a_request_without_a_secret_keeps_its_range(Fixture *fixture, const void *data)
{
    const char *request = GET "Range: bytes=3-4\r\n\r\n";
    g_assert_cmpstr(fixture_ask(fixture, request), ==, request);
}

static void test_websocket_frames_are_masked(Fixture *fixture, const void *data)
{
    const char *head = fixture_ask(
        fixture, GET UPGRADE "X-Key: $\r\nSec-WebSocket-Extensions: permessage-deflate\r\n\r\n");
    g_assert_cmpstr(head, ==, GET UPGRADE "X-Key: " VALUE "\r\n\r\n");
    end_say(&fixture->server, "HTTP/1.1 101 Go\r\n" UPGRADE "\r\n\x81\x04s3cr\x81\x1a\ns3cr");
    assert_hears(&fixture->guest, "HTTP/1.1 101 Go\r\n" UPGRADE "\r\n\x81\x04s3cr\x81\x1a\n");
    end_say(&fixture->server, VALUE + strlen("s3cr"));
    g_autofree char *payload = end_read(&fixture->guest, strlen(VALUE));
    g_assert_cmpmem(payload, strlen(payload), fixture->placeholder, strlen(VALUE));

    end_say(&fixture->guest, GET_WITH_SECRET);
    assert_hears(&fixture->server, GET_WITH_SECRET);
}

static void test_a_value_is_found_across_fragments(Fixture *fixture, const void *data)
{
    fixture_ask(fixture, GET UPGRADE "X-Key: $\r\n\r\n");
    end_say(&fixture->server, "HTTP/1.1 101 Go\r\n" UPGRADE "\r\n\x01\x07is s3cr\x89\x04ping");
    assert_hears(&fixture->guest, "HTTP/1.1 101 Go\r\n" UPGRADE "\r\n\x01\x03is \x89\x04ping");
    end_say(&fixture->server, "\x80\x15");
    end_say(&fixture->server, VALUE + strlen("s3cr"));
    g_autofree char *last = g_strdup_printf("\x80\x19%.25s", fixture->placeholder);
    assert_hears(&fixture->guest, last);
}

/* The first must reach the guest before the server goes on. */
static void test_the_rest_of_a_value_is_found_in_the_next_message(Fixture *fixture,
                                                                  const void *data)
{
    const char *first = "HTTP/1.1 101 Go\r\nUpgrade: websocket\r\n\r\n\x81\x04s3cr";
    fixture_ask(fixture, GET_WITH_SECRET);
    end_say(&fixture->server, first);
    assert_hears(&fixture->guest, first);
    g_autofree char *second = g_strconcat("\x81\x15", VALUE + strlen("s3cr"), NULL);
    end_say(&fixture->server, second);
    fd_clear(&fixture->server.fd);
    memset(second + 2, '*', strlen(second + 2));
    g_assert_cmpstr(end_receive(&fixture->guest, NULL), ==, second);
}

static void test_a_value_is_found_across_reads_after_an_upgrade(Fixture *fixture, const void *data)
{
    fixture_ask(fixture, GET_WITH_SECRET);
    end_say(&fixture->server, "HTTP/1.1 101 Go\r\nUpgrade: other\r\n\r\nprompt");
    assert_hears(&fixture->guest, "HTTP/1.1 101 Go\r\nUpgrade: other\r\n\r\nprompt");
    end_say(&fixture->server, " s3cr");
    assert_hears(&fixture->guest, " ");
    end_say(&fixture->server, VALUE + strlen("s3cr"));
    fd_clear(&fixture->server.fd);
    g_autofree char *masked = g_strndup(fixture->placeholder, strlen(VALUE));
    g_assert_cmpstr(end_receive(&fixture->guest, NULL), ==, masked);
}

static void test_a_former_value_is_found(Fixture *fixture, const void *data)
{
    g_assert_true(vault_set(fixture->vault, "TOKEN", "the-second", 10, NULL));
    g_assert_true(vault_remove(fixture->vault, "TOKEN", NULL));
    fixture_ask(fixture, GET "\r\n");
    end_say(&fixture->server, OK "\r\n" VALUE " the-second");
    fd_clear(&fixture->server.fd);
    g_assert_cmpstr(end_receive(&fixture->guest, NULL), ==, OK "\r\n$ $");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    fixture_add("/echoes/a-value-is-found-wherever-it-is-cut",
                test_a_value_is_found_wherever_it_is_cut);
    fixture_add("/echoes/what-is-held-tells-nothing", test_what_is_held_tells_nothing);
    fixture_add("/echoes/other-encodings-are-found", test_other_encodings_are_found);
    fixture_add("/echoes/a-short-body-gets-a-new-length", test_a_short_body_gets_a_new_length);
    fixture_add("/echoes/a-long-body-keeps-its-length", test_a_long_body_keeps_its_length);
    fixture_add("/echoes/a-value-is-found-across-chunks", test_a_value_is_found_across_chunks);
    fixture_add("/echoes/only-the-last-word-waits", test_only_the_last_word_waits);
    fixture_add("/echoes/basic-credentials-go-both-ways", test_basic_credentials_go_both_ways);
    fixture_add("/echoes/an-echo-cannot-be-packed-or-sliced",
                test_an_echo_cannot_be_packed_or_sliced);
    fixture_add("/echoes/a-request-without-a-secret-keeps-its-range",
                test_a_request_without_a_secret_keeps_its_range);
    fixture_add("/echoes/websocket-frames-are-masked", test_websocket_frames_are_masked);
    fixture_add("/echoes/the-rest-of-a-value-is-found-after-a-pause",
                test_the_rest_of_a_value_is_found_after_a_pause);
    fixture_add("/echoes/a-pause-or-a-break-confirms-only-one-guess",
                test_a_pause_or_a_break_confirms_only_one_guess);
    fixture_add("/echoes/a-value-is-found-across-fragments",
                test_a_value_is_found_across_fragments);
    fixture_add("/echoes/the-rest-of-a-value-is-found-in-the-next-message",
                test_the_rest_of_a_value_is_found_in_the_next_message);
    fixture_add("/echoes/a-value-is-found-across-reads-after-an-upgrade",
                test_a_value_is_found_across_reads_after_an_upgrade);
    fixture_add("/echoes/a-former-value-is-found", test_a_former_value_is_found);
    fixture_add("/echoes/a-cut-value-holds-up-no-other-secret",
                test_a_cut_value_holds_up_no_other_secret);
    fixture_add("/echoes/a-guess-at-basic-credentials-counts-for-the-value",
                test_a_guess_at_basic_credentials_counts_for_the_value);
    fixture_add("/echoes/no-secret-follows-a-body-with-a-request-line",
                test_no_secret_follows_a_body_with_a_request_line);
    return g_test_run();
}
