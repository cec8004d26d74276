/* The link against the agent's own server. */
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "guest-agent/wire/session.h"
#include "tests/unit/guest-agent/fixture.h"

static Exchange *echo_open(Link *link)
{
    return exchange_open(link, REQUEST(REPLACE, replace, EMPTY), &agent__data__descriptor);
}

static void echo_send(Exchange *echo, GBytes *bytes)
{
    exchange_send(echo, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
}

static void echo_finish(Exchange *echo, GBytes *sent)
{
    link_stream_close(echo->stream);
    exchange_expect_success(echo);
    g_autoptr(GBytes) received = exchange_join(echo);
    g_assert_true(g_bytes_equal(sent, received));
}

/* Loses some of what the guest has said, as a closed socket does. */
static void reconnect(Link *link, LinkSession session)
{
    link_hold(link);
    char lost[100000];
    recv(fixture_socket(), lost, g_test_rand_int_range(1, sizeof lost), MSG_DONTWAIT);
    link_attach(link, dup(fixture_socket()), session);
    link_release(link);
}

static void test_streams_do_not_notice_a_continued_session(void)
{
    g_autoptr(Link) link = fixture_link_new();
    g_autoptr(GBytes) sent = random_bytes(16 << 20);
    g_autoptr(Exchange) first = echo_open(link);
    g_autoptr(Exchange) second = echo_open(link);
    echo_send(first, sent);
    echo_send(second, sent);
    for (unsigned count = 1; count < 250; count += 3) {
        RUN_UNTIL(first->messages->len >= count);
        reconnect(link, LINK_CONTINUE);
    }
    echo_finish(first, sent);
    echo_finish(second, sent);
}

static void test_a_new_session_answers_wherever_the_old_was_cut(void)
{
    g_autoptr(Link) link = fixture_link_new();
    g_autoptr(GBytes) sent = random_bytes(2 << 20);
    for (unsigned round = 0; round < 100; round++) {
        g_autoptr(Exchange) echo = echo_open(link);
        echo_send(echo, sent);
        RUN_UNTIL(echo->messages->len > round % 8);
        reconnect(link, LINK_NEW_SESSION);
        round_trip(link);
        exchange_expect_error(echo, TINE_ERROR_UNAVAILABLE, "started again");
    }
}

static void test_a_session_that_the_guest_has_lost_is_not_continued(void)
{
    g_autoptr(Link) link = fixture_link_new();
    g_autoptr(Exchange) echo = echo_open(link);
    round_trip(link);
    link_hold(link);
    Link *other = fixture_link_new();
    round_trip(other);
    link_unref(other);
    link_attach(link, dup(fixture_socket()), LINK_CONTINUE);
    link_release(link);
    exchange_expect_error(echo, TINE_ERROR_UNAVAILABLE, "restarted");
    round_trip(link);
}

static void test_a_paused_stream_slows_only_itself(void)
{
    g_autoptr(Link) link = fixture_link_new();
    g_autoptr(GBytes) sent = random_bytes(4 << 20);
    g_autoptr(Exchange) slow = echo_open(link);
    link_stream_set_paused(slow->stream, true);
    echo_send(slow, sent);

    g_autoptr(Exchange) fast = echo_open(link);
    echo_send(fast, sent);
    echo_finish(fast, sent);
    g_assert_cmpuint(slow->messages->len, ==, 0);
    g_assert_false(link_stream_is_writable(slow->stream));

    link_stream_set_paused(slow->stream, false);
    RUN_UNTIL(slow->writable_calls > 0);
    echo_finish(slow, sent);
}

static void test_a_hold_moves_no_byte(void)
{
    g_autoptr(Link) link = link_new(g_main_context_default());
    int sockets[2];
    g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
    link_hold(link);
    link_hold(link);
    link_attach(link, sockets[0], LINK_NEW_SESSION);
    g_assert_cmpint(write(sockets[1], "guest", 5), ==, 5);
    for (int holds = 2; holds > 0; holds--) {
        run_until_idle();
        int unread;
        g_assert_no_errno(ioctl(sockets[0], FIONREAD, &unread));
        g_assert_cmpint(unread, ==, 5);
        g_assert_cmpint(poll(&(struct pollfd){sockets[1], POLLIN, 0}, 1, 0), ==, 0);
        link_release(link);
    }
    run_until_idle();
    g_assert_cmpint(poll(&(struct pollfd){sockets[1], POLLIN, 0}, 1, 0), ==, 1);
    close(sockets[1]);
}

static void test_a_detach_ends_streams_with_its_reason(void)
{
    g_autoptr(Link) link = fixture_link_new();
    g_autoptr(Exchange) paused = echo_open(link);
    link_stream_set_paused(paused->stream, true);
    round_trip(link);
    link_detach(link, "the VM was suspended");
    exchange_expect_error(paused, TINE_ERROR_UNAVAILABLE, "suspended");

    g_autoptr(Exchange) late = echo_open(link);
    g_assert_null(late->stream);
    exchange_expect_error(late, TINE_ERROR_UNAVAILABLE, "suspended");
    link_attach(link, dup(fixture_socket()), LINK_NEW_SESSION);
    round_trip(link);
}

static void test_what_cannot_be_carried_or_served_is_refused(void)
{
    g_autoptr(Link) link = fixture_link_new();
    g_autoptr(Exchange) unknown =
        exchange_open(link, &(Agent__Request)AGENT__REQUEST__INIT, &agent__empty__descriptor);
    exchange_expect_error(unknown, TINE_ERROR_UNSUPPORTED, "does not know");

    g_autofree char *huge = g_strnfill(FRAME_PAYLOAD_MAX, 'x');
    Agent__Data data = AGENT__DATA__INIT;
    data.data = text_bytes(huge);
    g_autoptr(Exchange) echo = echo_open(link);
    link_stream_send(echo->stream, &data.base);
    exchange_expect_error(echo, TINE_ERROR_INVALID, "256 KiB");

    link_hold(link);
    g_autoptr(GPtrArray) many = g_ptr_array_new_with_free_func((GDestroyNotify)exchange_free);
    for (int i = 0; i <= SESSION_CHANNELS_MAX; i++)
        g_ptr_array_add(many, echo_open(link));
    exchange_expect_error(many->pdata[SESSION_CHANNELS_MAX], TINE_ERROR_EXHAUSTED, "too many");
}

static void free_own_stream(const ProtobufCMessage *message, void *data)
{
    g_clear_pointer((LinkStream **)data, link_stream_free);
}

static void test_a_handler_may_drop_the_last_reference(void)
{
    static const LinkStreamHandlers handlers = {.message = free_own_stream};
    Link *link = fixture_link_new();
    LinkStream *stream = link_open(link, REQUEST(PING, ping, EMPTY), &agent__pong__descriptor,
                                   &handlers, &stream, NULL);
    g_assert_nonnull(stream);
    link_unref(link);
    RUN_UNTIL(!stream);
}

static void *calls_make(void *data)
{
    Link *link = data;
    g_autoptr(GError) error = NULL;
    g_assert_true(link_ping(link, 100 * 1000, NULL, &error));
    g_assert_false(link_power_off(link, 100 * 1000, NULL, &error));
    g_assert_error(error, TINE_ERROR, TINE_ERROR_UNSUPPORTED);
    g_clear_error(&error);

    link_hold(link);
    g_assert_false(link_ping(link, 1, NULL, &error));
    g_assert_error(error, TINE_ERROR, TINE_ERROR_TIMEOUT);
    g_clear_error(&error);

    g_autoptr(Task) task = task_new(NULL, NULL);
    task_cancel(task);
    g_assert_false(link_ping(link, 100 * 1000, task, &error));
    g_assert_error(error, TINE_ERROR, TINE_ERROR_CANCELLED);
    link_release(link);
    g_assert_true(link_ping(link, 100 * 1000, NULL, NULL));
    link_detach(link, "done");
    return NULL;
}

static void test_calls_answer_time_out_and_are_cancelled(void)
{
    g_autoptr(Link) link = fixture_link_new();
    g_autoptr(Exchange) witness = echo_open(link);
    GThread *thread = g_thread_new("caller", calls_make, link);
    exchange_expect_error(witness, TINE_ERROR_UNAVAILABLE, "done");
    g_thread_join(thread);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/link/continue", test_streams_do_not_notice_a_continued_session);
    g_test_add_func("/link/new-session", test_a_new_session_answers_wherever_the_old_was_cut);
    g_test_add_func("/link/lost-session", test_a_session_that_the_guest_has_lost_is_not_continued);
    g_test_add_func("/link/pause", test_a_paused_stream_slows_only_itself);
    g_test_add_func("/link/hold", test_a_hold_moves_no_byte);
    g_test_add_func("/link/detach", test_a_detach_ends_streams_with_its_reason);
    g_test_add_func("/link/refusals", test_what_cannot_be_carried_or_served_is_refused);
    g_test_add_func("/link/last-reference", test_a_handler_may_drop_the_last_reference);
    g_test_add_func("/link/calls", test_calls_answer_time_out_and_are_cancelled);
    return g_test_run();
}
