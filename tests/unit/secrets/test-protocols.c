/* TLS, and what is not HTTP. */
#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "tests/unit/secrets/fixture.h"

static void both_start_tls(Fixture *fixture, const char *host)
{
    guest_start_tls(fixture, host);
    g_assert_true(server_start_tls(fixture, fixture->public_authority, host));
}

static void test_names_and_addresses_get_the_value(Fixture *fixture, const void *data)
{
    g_autofree char *long_name = g_strdup_printf("%060d.%060d.example", 1, 2);
    const char *const hosts[][2] = {
        {HOST, HOST}, {long_name, long_name}, {"127.0.0.1", "127.0.0.1"}, {"::1", "[::1]"}};
    for (size_t i = 0; i < G_N_ELEMENTS(hosts); i++) {
        fixture_connect(fixture, hosts[i][0]);
        both_start_tls(fixture, hosts[i][0]);
        g_autofree char *request =
            g_strdup_printf("GET / HTTP/1.1\r\nHost: %s:443\r\nX-Key: $\r\n\r\n", hosts[i][1]);
        const char *head = fixture_ask(fixture, request);
        assert_has(head, VALUE);
        end_say(&fixture->server, OK "\r\n" VALUE);
        SSL_shutdown(fixture->server.session);
        g_assert_cmpstr(end_receive(&fixture->guest, NULL), ==, OK "\r\n$");
        g_assert_true(SSL_get_shutdown(fixture->guest.session) & SSL_RECEIVED_SHUTDOWN);
    }
}

static void assert_distrusted(Fixture *fixture, Authority *authority, const char *certified,
                              const char *reason)
{
    fixture_connect(fixture, HOST);
    guest_start_tls(fixture, HOST);
    end_say(&fixture->guest, GET_WITH_SECRET);
    g_assert_false(server_start_tls(fixture, authority, certified));
    const char *response = end_receive(&fixture->guest, NULL);
    assert_has(response, "HTTP/1.1 502 ");
    assert_has(response, reason);
    g_assert_cmpstr(fixture_uses(), ==, "");
}

static void test_a_bad_certificate_gets_nothing(Fixture *fixture, const void *data)
{
    assert_distrusted(fixture, fixture->public_authority, "other.example", "hostname mismatch");
    g_autofree char *path = g_build_filename(fixture->folder, "unknown.pem", NULL);
    g_autoptr(Authority) unknown = authority_open(path, NULL);
    assert_distrusted(fixture, unknown, HOST, "unable to get local issuer certificate");
}

static void test_a_server_that_hangs_up_is_explained(Fixture *fixture, const void *data)
{
    guest_start_tls(fixture, HOST);
    fd_clear(&fixture->server.fd);
    end_say(&fixture->guest, GET_WITH_SECRET);
    const char *response = end_receive(&fixture->guest, NULL);
    assert_has(response, "the handshake broke off");
}

static void test_a_silent_server_is_left_with_the_guest(Fixture *fixture, const void *data)
{
    guest_start_tls(fixture, HOST);
    end_say(&fixture->guest, GET_WITH_SECRET);
    SSL_shutdown(fixture->guest.session);
    char client_hello[4096];
    while (read(fixture->server.fd, client_hello, sizeof client_hello) > 0)
        continue;
    g_assert_cmpstr(fixture_uses(), ==, "");
}

static void test_a_cut_response_does_not_look_whole(Fixture *fixture, const void *data)
{
    both_start_tls(fixture, HOST);
    fixture_ask(fixture, GET "\r\n");
    end_say(&fixture->server, OK "\r\nhalf");
    fd_clear(&fixture->server.fd);
    g_assert_cmpstr(end_receive(&fixture->guest, NULL), ==, OK "\r\nhalf");
    g_assert_false(SSL_get_shutdown(fixture->guest.session) & SSL_RECEIVED_SHUTDOWN);
}

static void test_a_bad_record_becomes_a_reset(Fixture *fixture, const void *data)
{
    both_start_tls(fixture, HOST);
    fixture_ask(fixture, GET "\r\n");
    end_say(&fixture->server, OK "\r\nhalf");
    g_assert_true(file_write(fixture->server.fd, "no record", 9));
    g_assert_cmpstr(end_receive(&fixture->guest, NULL), ==, OK "\r\nhalf");
    g_assert_cmpint(*fixture->shared_end, ==, CONNECTION_END_RESET);
}

static void assert_relayed(End *first, End *second, const char *opening)
{
    end_say(first, opening);
    assert_hears(second, opening);
    end_say(second, GET_WITH_SECRET);
    assert_hears(first, GET_WITH_SECRET);
    end_say(first, GET_WITH_SECRET);
    shutdown(first->fd, SHUT_WR);
    g_assert_cmpstr(end_receive(second, NULL), ==, GET_WITH_SECRET);
}

static void test_other_protocols_pass_through(Fixture *fixture, const void *data)
{
    static const char *const openings[] = {"SSH-2.0-OpenSSH\r\n", "\x01\x02", "GET key\r\n",
                                           "PRI * HTTP/2.0\r\n", "PING"};
    for (size_t i = 0; i < G_N_ELEMENTS(openings); i++) {
        fixture_connect(fixture, HOST);
        assert_relayed(&fixture->guest, &fixture->server, openings[i]);
    }
    fixture_connect(fixture, HOST);
    assert_relayed(&fixture->server, &fixture->guest, "220 ready\r\n");
}

static void test_other_protocols_pass_inside_tls(Fixture *fixture, const void *data)
{
    both_start_tls(fixture, HOST);
    assert_relayed(&fixture->guest, &fixture->server, "*1\r\n");
    fixture_connect(fixture, HOST);
    both_start_tls(fixture, HOST);
    assert_relayed(&fixture->server, &fixture->guest, "* OK ready\r\n");
}

static void test_tls_that_rules_out_http_is_untouched(Fixture *fixture, const void *data)
{
    SSL_CTX *settings = SSL_CTX_new(TLS_client_method());
    g_autoptr(SSL) session = SSL_new(settings);
    SSL_CTX_free(settings);
    SSL_set_bio(session, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_alpn_protos(session, (const unsigned char *)"\x02h2", 3);
    SSL_connect(session);
    char *client_hello;
    size_t size = (size_t)BIO_get_mem_data(SSL_get_wbio(session), &client_hello);

    end_write(&fixture->guest, client_hello, size);
    g_autofree char *arrived = end_read(&fixture->server, size);
    g_assert_cmpmem(arrived, size, client_hello, size);
}

static unsigned descriptors_count(void)
{
    g_auto(GStrv) names = directory_list("/proc/self/fd");
    return g_strv_length(names);
}

/* At each point, either side goes away. */
static void test_connections_leave_nothing(Fixture *fixture, const void *data)
{
    unsigned with_one = descriptors_count();
    for (int round = 0; round < 8; round++) {
        fixture_connect(fixture, HOST);
        int steps = round / 2;
        if (steps > 0)
            guest_start_tls(fixture, HOST);
        if (steps > 1)
            g_assert_true(server_start_tls(fixture, fixture->public_authority, HOST));
        if (steps > 2)
            fixture_ask(fixture, GET_WITH_SECRET);
        if (round % 2) {
            fd_clear(&fixture->server.fd);
            assert_ends(&fixture->guest);
        }
    }
    fixture_connect(fixture, HOST);
    while (descriptors_count() > with_one)
        g_usleep(G_TIME_SPAN_MILLISECOND);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    fixture_add("/protocols/names-and-addresses-get-the-value",
                test_names_and_addresses_get_the_value);
    fixture_add("/protocols/a-bad-certificate-gets-nothing", test_a_bad_certificate_gets_nothing);
    fixture_add("/protocols/a-server-that-hangs-up-is-explained",
                test_a_server_that_hangs_up_is_explained);
    fixture_add("/protocols/a-cut-response-does-not-look-whole",
                test_a_cut_response_does_not_look_whole);
    fixture_add("/protocols/other-protocols-pass-through", test_other_protocols_pass_through);
    fixture_add("/protocols/other-protocols-pass-inside-tls", test_other_protocols_pass_inside_tls);
    fixture_add("/protocols/tls-that-rules-out-http-is-untouched",
                test_tls_that_rules_out_http_is_untouched);
    fixture_add("/protocols/connections-leave-nothing", test_connections_leave_nothing);
    fixture_add("/protocols/a-silent-server-is-left-with-the-guest",
                test_a_silent_server_is_left_with_the_guest);
    fixture_add("/protocols/a-bad-record-becomes-a-reset", test_a_bad_record_becomes_a_reset);
    return g_test_run();
}
