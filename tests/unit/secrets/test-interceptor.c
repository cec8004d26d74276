/* Where a value goes, and that HTTP still works. */
#include <poll.h>
#include <sys/socket.h>

#include "cow-store/base/scope.h"
#include "engine/host/io/tcp-socket.h"
#include "tests/unit/secrets/fixture.h"

#define POST "POST / HTTP/1.1\r\nHost: " HOST "\r\n"

static void answer(Fixture *fixture)
{
    end_say(&fixture->server, EMPTY_OK);
    assert_hears(&fixture->guest, EMPTY_OK);
}

static void test_only_headers_get_the_value(Fixture *fixture, const void *data)
{
    const char *head = fixture_ask(fixture, "PUT /a/../%41?$ HTTP/1.1\r\nHost: " HOST "\r\n"
                                            "X-Key: <$>,$\r\nTransfer-Encoding: chunked\r\n\r\n"
                                            "2c;note\r\n$\r\n0\r\nTrailer: $\r\n\r\n");
    assert_has(head, "PUT /a/../%41?$ HTTP/1.1\r\n");
    assert_has(head, "X-Key: <" VALUE ">," VALUE "\r\n");
    g_assert_cmpstr(end_receive_chunks(&fixture->server), ==, "$");
    g_assert_cmpstr(fixture_uses(), ==, "TOKEN@" HOST ":8080 ");
}

static void test_another_hosts_secret_stays_out(Fixture *fixture, const void *data)
{
    g_assert_true(vault_set(fixture->vault, "OTHER", "other", 5, NULL));
    g_autofree char *placeholder = vault_placeholder(fixture->vault, "OTHER");
    g_autofree char *request = g_strdup_printf(GET "X-Key: %s\r\n\r\n", placeholder);
    g_assert_cmpstr(fixture_ask(fixture, request), ==, request);
    g_assert_cmpstr(fixture_uses(), ==, "");
}

static void test_a_request_must_name_the_host(Fixture *fixture, const void *data)
{
    static const struct {
        const char *start;
        bool gets_value;
    } cases[] = {
        {"GET / HTTP/1.1\r\nHost: API.Example.:8443", true},
        {"GET https://" HOST ":1/x HTTP/1.1\r\nHost: " HOST, true},
        {"GET / HTTP/1.1\r\nHost: other.example", false},
        {"GET / HTTP/1.1\r\nHost: " HOST ".other.example", false},
        {"GET / HTTP/1.1\r\nHost: " HOST ":1@other.example", false},
        {"GET / HTTP/1.1\r\nHost: " HOST "\r\n other.example", false},
        {"GET / HTTP/1.0", false},
        {"GET http://other.example/ HTTP/1.1\r\nHost: " HOST, false},
        {"GET http://" HOST "@other.example/ HTTP/1.1\r\nHost: " HOST, false},
        {"GET other.example:443 HTTP/1.1\r\nHost: " HOST, false},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *request = g_strconcat(cases[i].start, "\r\nX-Key: $\r\n\r\n", NULL);
        const char *expected = cases[i].gets_value ? "X-Key: " VALUE : "X-Key: $";
        const char *head = fixture_ask(fixture, request);
        assert_has(head, expected);
        answer(fixture);
    }
}

static void test_a_change_applies_to_the_next_request(Fixture *fixture, const void *data)
{
    end_say(&fixture->guest, GET_WITH_SECRET GET_WITH_SECRET GET_WITH_SECRET);
    assert_hears(&fixture->server, GET "Authorization: Bearer " VALUE "\r\n\r\n");
    g_assert_true(vault_set(fixture->vault, "TOKEN", "newer", 5, NULL));
    answer(fixture);
    assert_hears(&fixture->server, GET "Authorization: Bearer newer\r\n\r\n");
    g_assert_true(vault_remove(fixture->vault, "TOKEN", NULL));
    answer(fixture);
    assert_hears(&fixture->server, GET_WITH_SECRET);
}

static void test_a_reset_stops_waiting_requests(Fixture *fixture, const void *data)
{
    fixture_ask(fixture, GET_WITH_SECRET GET_WITH_SECRET);
    fd_clear(&fixture->guest.fd);
    assert_ends(&fixture->server);
}

static void test_a_reset_reaches_the_server_as_one(Fixture *fixture, const void *data)
{
    auto_fd int listening = tcp_socket_listen("127.0.0.1:0", NULL);
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    int guest[2], outward = socket(AF_INET, SOCK_STREAM, 0);
    g_assert_no_errno(getsockname(listening, (struct sockaddr *)&address, &size));
    g_assert_no_errno(connect(outward, (struct sockaddr *)&address, size));
    auto_fd int server = accept(listening, NULL, NULL);
    g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM, 0, guest));
    SharedEnd *shared_end =
        interceptor_serve(fixture->vault, &(Interception){.guest_fd = guest[1],
                                                          .server_fd = outward,
                                                          .host = HOST,
                                                          .secret_names = (const char *[]){NULL}});

    close(guest[0]);
    g_atomic_rc_box_release((void *)shared_end);

    char byte;
    g_assert_cmpint(recv(server, &byte, 1, 0) < 0 ? errno : 0, ==, ECONNRESET);
}

static void assert_refused(Fixture *fixture, const char *request)
{
    fixture_connect(fixture, HOST);
    end_say(&fixture->guest, request);
    g_assert_true(g_str_has_prefix(end_receive(&fixture->guest, NULL), "HTTP/1.1 400 "));
    assert_ends(&fixture->server);
}

static void test_an_unclear_request_is_refused(Fixture *fixture, const void *data)
{
    assert_refused(fixture, POST "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n");
    assert_refused(fixture, POST "Content-Length: 1\r\nContent-Length: 2\r\n\r\n");
    assert_refused(fixture, POST "Content-Length: +1\r\n\r\n");
    assert_refused(fixture, POST "Content-Length: 99999999999999999999\r\n\r\n");
    assert_refused(fixture, POST "Transfer-Encoding: gzip, chunked\r\n\r\n");
    assert_refused(fixture, GET "host: other.example\r\nX-Key: $\r\n\r\n");
    assert_refused(fixture, GET "X-Key: $$$$$$$$$$$$$$$$$\r\n\r\n");
    g_autofree char *endless = g_strdup_printf(GET "X-Long: %070000d", 0);
    assert_refused(fixture, endless);
    g_assert_cmpstr(fixture_uses(), ==, "");
}

static void test_a_bad_chunk_ends_the_connection(Fixture *fixture, const void *data)
{
    fixture_ask(fixture, POST "Transfer-Encoding: chunked\r\n\r\n-1\r\n" GET_WITH_SECRET);
    assert_ends(&fixture->server);
    assert_ends(&fixture->guest);
}

static void test_continue_comes_before_the_body(Fixture *fixture, const void *data)
{
    fixture_ask(fixture, POST "Expect: 100-continue\r\nContent-Length: 4\r\n\r\n");
    end_say(&fixture->server, "HTTP/1.1 100 Continue\r\n\r\n");
    assert_hears(&fixture->guest, "HTTP/1.1 100 Continue\r\n\r\n");
    end_say(&fixture->guest, "body");
    assert_hears(&fixture->server, "body");
    answer(fixture);
}

static void test_a_response_may_come_before_the_body(Fixture *fixture, const void *data)
{
    fixture_ask(fixture, POST "Content-Length: 4\r\n\r\n");
    answer(fixture);
    end_say(&fixture->guest, "body" GET "\r\n");
    assert_hears(&fixture->server, "body" GET "\r\n");
}

static void test_some_responses_have_no_body(Fixture *fixture, const void *data)
{
    static const char *const exchanges[][2] = {
        {"HEAD / HTTP/1.1\r\nHost: " HOST "\r\n\r\n", OK "Content-Length: 12\r\n\r\n"},
        {GET "\r\n", "HTTP/1.1 204 No Content\r\n\r\n"},
        {GET "\r\n", "HTTP/1.1 304 Not Modified\r\nContent-Length: 12\r\n\r\n"},
        {GET "\r\n", "HTTP/1.1 302 Found\r\nLocation: //elsewhere/\r\nContent-Length: 0\r\n\r\n"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(exchanges); i++) {
        g_assert_cmpstr(fixture_ask(fixture, exchanges[i][0]), ==, exchanges[i][0]);
        end_say(&fixture->server, exchanges[i][1]);
        assert_hears(&fixture->guest, exchanges[i][1]);
    }
}

static void test_a_half_closed_guest_gets_its_answer(Fixture *fixture, const void *data)
{
    fixture_ask(fixture, GET_WITH_SECRET);
    shutdown(fixture->guest.fd, SHUT_WR);
    assert_ends(&fixture->server);
    end_say(&fixture->server, OK "\r\nuntil the end");
    fd_clear(&fixture->server.fd);
    g_assert_cmpstr(end_receive(&fixture->guest, NULL), ==, OK "\r\nuntil the end");
}

static void test_a_bad_response_is_explained(Fixture *fixture, const void *data)
{
    fixture_ask(fixture, GET_WITH_SECRET);
    end_say(&fixture->server, "what is " VALUE "?\r\n\r\n");
    const char *response = end_receive(&fixture->guest, NULL);
    assert_has(response, "HTTP/1.1 502 ");
    g_assert_null(strstr(response, VALUE));
}

/* The reader takes bytes only when the writer has no room, so the gap between them is the most that
 * the interceptor would ever hold. */
static void assert_flows_within_bounds(const End *from, const End *to, size_t total)
{
    static char piece[64 * 1024];
    size_t written = 0;
    for (size_t taken = 0; taken < total;) {
        struct pollfd ends[] = {{written < total ? from->fd : -1, POLLOUT, 0}, {to->fd, POLLIN, 0}};
        g_assert_no_errno(poll(ends, 2, -1));
        ssize_t size = ends[0].revents
                           ? send(from->fd, piece, MIN(sizeof piece, total - written), MSG_DONTWAIT)
                           : read(to->fd, piece, sizeof piece);
        g_assert_cmpint(size, >, 0);
        *(ends[0].revents ? &written : &taken) += (size_t)size;
        g_assert_cmpuint(written - taken, <, 2 << 20);
    }
}

static void test_bodies_flow_in_bounded_memory(Fixture *fixture, const void *data)
{
    fixture_ask(fixture, POST "Content-Length: 67108864\r\n\r\n");
    assert_flows_within_bounds(&fixture->guest, &fixture->server, 64 << 20);
    end_say(&fixture->server, OK "Content-Length: 67108864\r\n\r\n");
    assert_hears(&fixture->guest, OK "Content-Length: 67108864\r\n\r\n");
    assert_flows_within_bounds(&fixture->server, &fixture->guest, 64 << 20);
    fixture_ask(fixture, GET "\r\n");
    answer(fixture);
}

static void test_port_443_gets_no_value_in_the_clear(Fixture *fixture, const void *data)
{
    fixture->port = 443;
    fixture->is_tls_only = true;
    fixture_connect(fixture, HOST);
    end_say(&fixture->guest, GET_WITH_SECRET);
    assert_has(end_receive(&fixture->guest, NULL), "only by HTTPS");
    assert_ends(&fixture->server);
    g_assert_cmpstr(fixture_uses(), ==, "needs: ");
}

static void test_a_refusal_names_the_binding(Fixture *fixture, const void *data)
{
    fixture->is_tls_only = true;
    fixture_connect(fixture, "::1");
    fixture_ask(fixture, "GET / HTTP/1.1\r\nHost: [::1]\r\n\r\n");
    answer(fixture);
    end_say(&fixture->guest, "GET / HTTP/1.1\r\nHost: [::1]\r\nX-Key: $\r\n\r\n");
    const char *response = end_receive(&fixture->guest, NULL);
    assert_has(response, "--secret TOKEN@[::1]:8080\n");
    assert_ends(&fixture->server);
    g_assert_cmpstr(fixture_uses(), ==, "needs:TOKEN@[::1]:8080 ");
}

static void test_no_value_follows_a_body_that_may_be_ignored(Fixture *fixture, const void *data)
{
    fixture_ask(fixture, GET "Content-Length: 4\r\n\r\nPOST" GET_WITH_SECRET);
    answer(fixture);
    g_assert_cmpstr(end_receive(&fixture->server, NULL), ==, "POST");
    assert_ends(&fixture->guest);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    fixture_add("/interceptor/only-headers-get-the-value", test_only_headers_get_the_value);
    fixture_add("/interceptor/another-hosts-secret-stays-out", test_another_hosts_secret_stays_out);
    fixture_add("/interceptor/a-request-must-name-the-host", test_a_request_must_name_the_host);
    fixture_add("/interceptor/a-change-applies-to-the-next-request",
                test_a_change_applies_to_the_next_request);
    fixture_add("/interceptor/a-reset-stops-waiting-requests", test_a_reset_stops_waiting_requests);
    fixture_add("/interceptor/a-reset-reaches-the-server-as-one",
                test_a_reset_reaches_the_server_as_one);
    fixture_add("/interceptor/an-unclear-request-is-refused", test_an_unclear_request_is_refused);
    fixture_add("/interceptor/a-bad-chunk-ends-the-connection",
                test_a_bad_chunk_ends_the_connection);
    fixture_add("/interceptor/continue-comes-before-the-body", test_continue_comes_before_the_body);
    fixture_add("/interceptor/some-responses-have-no-body", test_some_responses_have_no_body);
    fixture_add("/interceptor/a-half-closed-guest-gets-its-answer",
                test_a_half_closed_guest_gets_its_answer);
    fixture_add("/interceptor/a-bad-response-is-explained", test_a_bad_response_is_explained);
    fixture_add("/interceptor/bodies-flow-in-bounded-memory", test_bodies_flow_in_bounded_memory);
    fixture_add("/interceptor/a-response-may-come-before-the-body",
                test_a_response_may_come_before_the_body);
    fixture_add("/interceptor/port-443-gets-no-value-in-the-clear",
                test_port_443_gets_no_value_in_the_clear);
    fixture_add("/interceptor/no-value-follows-a-body-that-may-be-ignored",
                test_no_value_follows_a_body_that_may_be_ignored);
    fixture_add("/interceptor/a-refusal-names-the-binding", test_a_refusal_names_the_binding);
    return g_test_run();
}
