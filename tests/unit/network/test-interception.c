/* The gateway together with the interceptor: what plain HTTP may carry, and how connections end. */
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "engine/host/io/tcp-socket.h"
#include "engine/network/rules/rule.h"
#include "engine/network/secrets/proxy-context.h"
#include "tests/unit/network/fixture.h"

#define VALUE "s3cr3t-0123456789"
#define GET "GET / HTTP/1.1\r\nHost: " HOST_NAME "\r\n"
#define OK "HTTP/1.1 200 OK\r\n"

enum {
    /* The guest's window, and some more. */
    BULK_BYTES = 80 * 1000,
};

typedef enum {
    UNBOUND,
    BOUND_TO_HOST,
    BOUND_TO_PORT,
} Binding;

static void fixture_bind(Fixture *fixture, Binding binding)
{
    g_assert_true(vault_set(fixture->vault, "TOKEN", VALUE, strlen(VALUE), NULL));
    g_autoptr(GString) clauses = g_string_new(NULL);
    g_string_printf(clauses, HOST_NAME ":%u", fixture->port);
    if (binding >= BOUND_TO_HOST)
        g_string_append(clauses, " TOKEN@" HOST_NAME);
    if (binding == BOUND_TO_PORT)
        g_string_append_printf(clauses, " TOKEN@" HOST_NAME ":%u", fixture->port);
    g_autoptr(Policy) policy = policy_from(clauses->str, NULL);
    network_set_policy(fixture->network, policy);
}

static void call_say(Call *call, const char *text)
{
    call_send(call, TH_ACK, text, strlen(text));
}

static void call_ask_with_secret(Call *call)
{
    g_autofree char *placeholder = vault_placeholder(call->fixture->vault, "TOKEN");
    g_autofree char *request = g_strdup_printf(GET "Key: %s\r\n\r\n", placeholder);
    call_say(call, request);
}

/* Returns all that the guest gets, and then "<end>" or "<reset>". A SYN begins a reset. */
static char *call_receive_all(Call *call)
{
    GString *received = g_string_new(NULL);
    for (;;) {
        Packet segment = guest_receive(call->fixture);
        if (!tuple_equal(&segment.tuple, &call->next.tuple))
            continue;
        if (segment.tcp.flags & (TH_RST | TH_SYN))
            return g_string_free(g_string_append(received, "<reset>"), false);
        if (segment.tcp.sequence == call->next.tcp.acknowledged) {
            g_string_append_len(received, (const char *)segment.data, (gssize)segment.size);
            call->next.tcp.acknowledged = packet_sequence_end(&segment);
            if (segment.tcp.flags & TH_FIN)
                return g_string_free(g_string_append(received, "<end>"), false);
        }
        if (segment.size > 0)
            call_send(call, TH_ACK, NULL, 0);
    }
}

static void call_expect(Call *call, const char *text, const char *end)
{
    g_autofree char *received = call_receive_all(call);
    g_autofree char *expected = g_strconcat(text, end, NULL);
    g_assert_cmpstr(strrchr(received, '<'), ==, end);
    g_assert_cmpuint(strlen(received), ==, strlen(expected));
    g_assert_cmpstr(received, ==, expected);
}

static void server_expect(int server, const char *text)
{
    g_autofree char *received = g_malloc0(strlen(text) + 1);
    recv(server, received, strlen(text), MSG_WAITALL);
    g_assert_cmpstr(received, ==, text);
}

/* It returns once the engine's kernel has all of it, so that a reset cannot overtake any. */
static void server_say(int server, const char *text)
{
    g_assert_true(file_write(server, text, strlen(text)));
    for (int unsent = 1; unsent > 0; g_usleep(G_TIME_SPAN_MILLISECOND))
        g_assert_no_errno(ioctl(server, SIOCOUTQ, &unsent));
}

static void test_plain_http_gets_a_value_only_on_a_named_port(Fixture *fixture, const void *data)
{
    fixture_bind(fixture, BOUND_TO_HOST);
    auto_fd int refused = -1;
    Call call = call_open(fixture, 1, &refused);
    call_ask_with_secret(&call);
    g_assert_cmpint(recv(refused, &(char){0}, 1, 0), ==, 0);
    g_autofree char *answer = call_receive_all(&call);
    g_autofree char *remedy =
        g_strdup_printf("--secret TOKEN@" HOST_NAME ":%u\n<end>", fixture->port);
    g_assert_true(g_str_has_prefix(answer, "HTTP/1.1 400 ") && g_str_has_suffix(answer, remedy));

    fixture_bind(fixture, BOUND_TO_PORT);
    auto_fd int server = -1;
    call = call_open(fixture, 2, &server);
    call_ask_with_secret(&call);
    server_expect(server, GET "Key: " VALUE "\r\n\r\n");

    fixture_bind(fixture, BOUND_TO_HOST);
    call_expect(&call, "", "<reset>");
}

static void test_all_data_comes_before_a_servers_reset(Fixture *fixture, const void *data)
{
    g_autofree char *bulk = g_strnfill(BULK_BYTES, 'x');
    for (Binding binding = UNBOUND; binding <= BOUND_TO_HOST; binding++) {
        fixture_bind(fixture, binding);
        int server;
        Call call = call_open(fixture, 1 + binding, &server);
        server_say(server, bulk);
        tcp_socket_reset(server);
        call_expect(&call, bulk, "<reset>");
    }
}

static void test_a_response_ends_as_the_server_ended_it(Fixture *fixture, const void *data)
{
    static const char *const responses[] = {
        "",
        OK "\r\nup to\n",
        OK "Content-Length: 10\r\n\r\nhalf",
        OK "Content-Length: 1000000\r\n\r\nhalf",
        OK "Content-Length: 5\r\n\r\nwhole",
        OK "Transfer-Encoding: chunked\r\n\r\n5\r\nhalf\n\r\n",
        "HTTP/1.1 101 Go\r\nUpgrade: websocket\r\n\r\n\x81\x09half",
        "HTTP/1.1 101 Go\r\nUpgrade: other\r\n\r\nhalf",
    };
    fixture_bind(fixture, BOUND_TO_HOST);
    for (size_t i = 0; i < 2 * G_N_ELEMENTS(responses); i++) {
        int server;
        Call call = call_open(fixture, 1 + i, &server);
        call_say(&call, GET "\r\n");
        server_expect(server, GET "\r\n");
        server_say(server, responses[i / 2]);
        if (i % 2)
            tcp_socket_reset(server);
        else
            close(server);
        call_expect(&call, responses[i / 2], i % 2 ? "<reset>" : "<end>");
    }
}

/* The guest's bytes take the socket's error away, and it never makes room for the server's. */
static void test_a_guest_that_only_writes_learns_of_a_reset(Fixture *fixture, const void *data)
{
    for (Binding binding = UNBOUND; binding <= BOUND_TO_HOST; binding++) {
        fixture_bind(fixture, binding);
        int server;
        Call call = call_open(fixture, 1 + binding, &server);
        call.next.tcp.window = 0;
        call_say(&call, "\x01");
        server_expect(server, "\x01");
        server_say(server, "unread");
        tcp_socket_reset(server);
        uint8_t flags = 0;
        while (!(flags & (TH_RST | TH_SYN))) {
            call_say(&call, "more");
            Packet reply = guest_receive(fixture);
            flags = tuple_equal(&reply.tuple, &call.next.tuple) ? reply.tcp.flags : 0;
            g_assert_false(flags & TH_FIN);
        }
    }
}

static void test_a_guests_reset_follows_its_data(Fixture *fixture, const void *data)
{
    static const char upload[] = "PUT / HTTP/1.0\r\nContent-Length: 9\r\n\r\nhalf";
    for (Binding binding = UNBOUND; binding <= BOUND_TO_HOST; binding++) {
        fixture_bind(fixture, binding);
        for (int has_half_closed = 0; has_half_closed < 2; has_half_closed++) {
            auto_fd int server = -1;
            Call call = call_open(fixture, 1 + 2 * binding + has_half_closed, &server);
            if (has_half_closed) {
                shutdown(server, SHUT_WR);
                call_await(&call, TH_FIN);
            }
            call_say(&call, upload);
            call_send(&call, TH_RST, NULL, 0);
            server_expect(server, upload);
            g_assert_cmpint(recv(server, &(char){0}, 1, 0) < 0 ? errno : 0, ==, ECONNRESET);
        }
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    fixture_add("/interception/plain-http-gets-a-value-only-on-a-named-port",
                test_plain_http_gets_a_value_only_on_a_named_port);
    fixture_add("/interception/all-data-comes-before-a-servers-reset",
                test_all_data_comes_before_a_servers_reset);
    fixture_add("/interception/a-response-ends-as-the-server-ended-it",
                test_a_response_ends_as_the_server_ended_it);
    fixture_add("/interception/a-guest-that-only-writes-learns-of-a-reset",
                test_a_guest_that_only_writes_learns_of_a_reset);
    fixture_add("/interception/a-guests-reset-follows-its-data",
                test_a_guests_reset_follows_its_data);
    return g_test_run();
}
