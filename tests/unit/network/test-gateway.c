/* What is hard to bring about with a real guest. */
#include <dlfcn.h>
#include <malloc.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "engine/network/gateway/thread.h"
#include "tests/unit/network/fixture.h"

enum {
    FLOW_LIMIT = 1024
};

static void server_expect(int server, const char *text)
{
    char received[100] = "";
    g_assert_no_errno(recv(server, received, sizeof received - 1, MSG_WAITALL));
    g_assert_cmpstr(received, ==, text);
}

static void test_bytes_beyond_a_gap_wait_to_be_sent_again(Fixture *fixture, const void *data)
{
    auto_fd int server = -1;
    Call call = call_open(fixture, 1, &server);
    Call early = call;
    early.next.tcp.sequence += 3;
    call_send(&early, TH_ACK | TH_FIN, "bad", 3);
    call_send(&call, TH_ACK, "one", 3);
    call_send(&call, TH_ACK | TH_FIN, "two", 3);
    server_expect(server, "onetwo");
}

static size_t heap_bytes(void)
{
    size_t (*sanitized)(void) = dlsym(RTLD_DEFAULT, "__sanitizer_get_current_allocated_bytes");
    return sanitized ? sanitized() : mallinfo2().uordblks;
}

static void test_segments_do_not_pile_up_behind_one_that_libslirp_dropped(Fixture *fixture,
                                                                          const void *data)
{
    auto_fd int server = -1;
    Call call = call_open(fixture, 1, &server);
    Call stale = call;
    g_assert_cmpint(send(server, "x", 1, 0), ==, 1);
    call_await(&call, TH_PUSH);
    /* libslirp takes a third duplicate ACK for nothing else, and so misses its FIN. */
    call_send(&stale, TH_ACK, NULL, 0);
    call_send(&stale, TH_ACK, NULL, 0);
    call_send(&stale, TH_ACK | TH_FIN, NULL, 0);
    call.next.tcp.sequence = stale.next.tcp.sequence;
    size_t before = heap_bytes();

    for (uint16_t round = 0; round < 50; round++) {
        for (int i = 0; i < 100; i++)
            call_send(&(Call){fixture, call.next}, TH_ACK | TH_FIN, NULL, 0);
        Call marker = {fixture, {.tuple = {fixture->host, fixture->port, 2}}};
        call_send(&marker, TH_ACK, NULL, 0);
        call_await(&marker, TH_RST);
    }

    g_assert_cmpuint(heap_bytes(), <, before + 2 * 1024 * 1024);
}

static void test_a_reset_passes_either_way(Fixture *fixture, const void *data)
{
    auto_fd int server = -1;
    Call call = call_open(fixture, 1, &server);
    call_send(&call, TH_RST, NULL, 0);
    g_assert_cmpint(recv(server, &(char){0}, 1, 0), ==, -1);
    g_assert_cmpint(errno, ==, ECONNRESET);

    fd_clear(&server);
    call = call_open(fixture, 2, &server);
    setsockopt(server, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
               sizeof(struct linger));
    fd_clear(&server);
    g_assert_false(call_await(&call, TH_RST | TH_SYN | TH_FIN).tcp.flags & TH_FIN);
}

/* Sends until the window closes, and returns how much that was. */
static size_t call_fill(Call *call)
{
    static const uint8_t zeros[PACKET_SEGMENT_LIMIT];
    size_t sent = 0;
    for (size_t room = sizeof zeros; room > 0;) {
        for (size_t part; (part = MIN(room, sizeof zeros)) > 0; room -= part, sent += part)
            call_send(call, TH_ACK, zeros, part);
        Packet reply;
        do
            reply = call_await(call, TH_ACK);
        while (reply.tcp.acknowledged != call->next.tcp.sequence);
        room = reply.tcp.window;
        g_assert_cmpuint(sent, <, 256 << 20);
    }
    return sent;
}

static void test_a_slow_server_holds_the_guest_back_and_loses_nothing(Fixture *fixture,
                                                                      const void *data)
{
    auto_fd int server = -1;
    Call call = call_open(fixture, 1, &server);
    size_t sent = call_fill(&call);
    call_send(&call, TH_ACK | TH_FIN, NULL, 0);
    shutdown(server, SHUT_WR);
    call_await(&call, TH_FIN);
    call_send(&call, TH_ACK, NULL, 0);

    g_autofree char *received = g_malloc(sent + 1);
    g_assert_cmpint(recv(server, received, sent + 1, MSG_WAITALL), ==, sent);
}

static void test_connections_are_bounded(Fixture *fixture, const void *data)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});

    Call call;
    unsigned count = 0;
    for (;; count++) {
        call = call_begin(fixture, count + 1);
        if (call_await(&call, TH_ACK).tcp.flags & TH_RST)
            break;
        close(accept(fixture->listener, NULL, NULL));
    }
    g_assert_cmpuint(count, ==, MIN(FLOW_LIMIT, limit.rlim_max / 5));

    call.next.tuple.guest_port = 1;
    call_send(&call, TH_RST, NULL, 0);
    auto_fd int server = -1;
    call_open(fixture, count + 2, &server);
}

static void test_a_cut_connection_is_saved_until_the_guest_has_let_go(Fixture *fixture,
                                                                      const void *data)
{
    g_autoptr(GBytes) idle = network_save(fixture->network);
    auto_fd int server = -1;
    Call call = call_open(fixture, 1, &server);
    for (int generation = 0; generation < 3; generation++) {
        g_autoptr(GBytes) saved = network_save(fixture->network);
        unlink(fixture->state_path);
        g_assert_true(fixture_attach(fixture, saved, NULL));
        g_assert_cmpint(call_await(&call, TH_SYN).tcp.flags, ==, TH_SYN);
    }
    call.next.tcp.acknowledged = 12345;
    call_send(&call, TH_ACK, NULL, 0);
    g_assert_cmpuint(call_await(&call, TH_RST).tcp.sequence, ==, 12345);

    call_send(&call, TH_RST, NULL, 0);
    call_send(&call, TH_ACK, NULL, 0);
    call_await(&call, TH_RST);
    g_autoptr(GBytes) after = network_save(fixture->network);
    g_assert_true(g_bytes_equal(after, idle));
}

static void test_the_journal_stays_small_and_current(Fixture *fixture, const void *data)
{
    Call call;
    for (uint16_t port = 1; port <= 1000; port++) {
        if (port > 1)
            call_send(&call, TH_RST, NULL, 0);
        auto_fd int server = -1;
        call = call_open(fixture, port, &server);
    }
    size_t size;
    g_autofree char *journal = file_load(fixture->state_path, &size, NULL);
    g_assert_cmpuint(size, <, 5000);
    g_assert_true(fixture_attach(fixture, NULL, NULL));
    call_await(&call, TH_SYN);
}

/* Sources are numbered as they come, so the one that runs this is the last. */
static void timers_count(void *data)
{
    unsigned *count = data;
    GSource *current = g_main_current_source();
    *count = 0;
    for (unsigned id = 1; id < g_source_get_id(current); id++) {
        GSource *source = g_main_context_find_source_by_id(g_source_get_context(current), id);
        *count += source && g_source_get_ready_time(source) >= 0;
    }
}

static void test_an_idle_connection_keeps_no_timer(Fixture *fixture, const void *data)
{
    auto_fd int server = -1;
    Call call = call_open(fixture, 1, &server);
    g_assert_true(file_write(server, "x", 1));
    call_await(&call, TH_PUSH);
    unsigned count;
    network_thread_call(fixture->thread, timers_count, &count);
    g_assert_cmpuint(count, ==, 1);

    g_assert_cmpuint(call_await(&call, TH_ACK).size, ==, 1); /* it is sent again */
    call_send(&call, TH_ACK, NULL, 0);
    for (; count > 0; g_usleep(10 * G_TIME_SPAN_MILLISECOND))
        network_thread_call(fixture->thread, timers_count, &count);
}

static void test_an_oversized_frame_is_skipped(Fixture *fixture, const void *data)
{
    static const uint8_t frame[100 * 1000];
    fixture->from_guest.write(frame, sizeof frame, fixture);
    fixture->from_guest.write(frame, 0, fixture);
    auto_fd int server = -1;
    Call call = call_open(fixture, 1, &server);
    call_send(&call, TH_ACK | TH_FIN, "after", 5);
    server_expect(server, "after");
}

static void test_damaged_state_is_refused(Fixture *fixture, const void *data)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GBytes) saved = g_bytes_new_static("rubbish", 7);
    unlink(fixture->state_path);
    g_assert_false(fixture_attach(fixture, saved, &error));
    g_assert_error(error, TINE_ERROR, TINE_ERROR_DAMAGED);
    g_assert_cmpint(recv(fixture->nic, &(char){0}, 1, 0), ==, 0);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    fixture_add("/gateway/gap", test_bytes_beyond_a_gap_wait_to_be_sent_again);
    fixture_add("/gateway/pile", test_segments_do_not_pile_up_behind_one_that_libslirp_dropped);
    fixture_add("/gateway/reset", test_a_reset_passes_either_way);
    fixture_add("/gateway/slow-server", test_a_slow_server_holds_the_guest_back_and_loses_nothing);
    fixture_add("/gateway/bound", test_connections_are_bounded);
    fixture_add("/gateway/stale", test_a_cut_connection_is_saved_until_the_guest_has_let_go);
    fixture_add("/gateway/journal", test_the_journal_stays_small_and_current);
    fixture_add("/gateway/idle", test_an_idle_connection_keeps_no_timer);
    fixture_add("/gateway/oversized", test_an_oversized_frame_is_skipped);
    fixture_add("/gateway/damaged", test_damaged_state_is_refused);
    return g_test_run();
}
