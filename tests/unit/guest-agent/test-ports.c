#include <arpa/inet.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "tests/unit/guest-agent/fixture.h"

/* Connects to a new listener on the loopback, and returns the service's end in `service`. */
static Exchange *connection_open(Link *link, int *service)
{
    auto_fd int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    g_assert_no_errno(bind(listener, (struct sockaddr *)&address, size));
    g_assert_no_errno(listen(listener, 1));
    g_assert_no_errno(getsockname(listener, (struct sockaddr *)&address, &size));

    Agent__Connect connect = AGENT__CONNECT__INIT;
    connect.port = ntohs(address.sin_port);
    Exchange *exchange =
        exchange_open(link, REQUEST(CONNECT, connect, &connect), &agent__data__descriptor);
    RUN_UNTIL(exchange->messages->len == 1);
    *service = accept(listener, NULL, NULL);
    return exchange;
}

static void *service_echo(void *data)
{
    auto_fd int fd = GPOINTER_TO_INT(data);
    char buffer[10000];
    for (ssize_t size; (size = read(fd, buffer, sizeof buffer)) > 0;)
        g_assert_true(file_write(fd, buffer, size));
    return NULL;
}

static void test_carries_both_directions_past_the_hosts_close(void)
{
    g_autoptr(Link) link = fixture_link_new();
    int service;
    g_autoptr(Exchange) exchange = connection_open(link, &service);
    GThread *thread = g_thread_new("service", service_echo, GINT_TO_POINTER(service));
    g_autoptr(GBytes) sent = random_bytes(20 << 20);
    exchange_send(exchange, g_bytes_get_data(sent, NULL), g_bytes_get_size(sent));
    link_stream_close(exchange->stream);

    exchange_expect_success(exchange);
    g_autoptr(GBytes) received = exchange_join(exchange);
    g_assert_true(g_bytes_equal(sent, received));
    g_thread_join(thread);
}

static void test_a_service_reads_on_after_its_own_close(void)
{
    g_autoptr(Link) link = fixture_link_new();
    auto_fd int service = -1;
    g_autoptr(Exchange) exchange = connection_open(link, &service);
    g_assert_no_errno(shutdown(service, SHUT_WR));
    RUN_UNTIL(exchange->closed);
    exchange_send(exchange, "late", 4);
    link_stream_close(exchange->stream);

    exchange_expect_success(exchange);
    char text[8] = "";
    g_assert_cmpint(recv(service, text, sizeof text, MSG_WAITALL), ==, 4);
    g_assert_cmpstr(text, ==, "late");
}

static void test_a_cancel_resets_the_connection(void)
{
    g_autoptr(Link) link = fixture_link_new();
    auto_fd int service = -1;
    exchange_free(connection_open(link, &service));
    round_trip(link);
    g_assert_cmpint(read(service, &(char){0}, 1), ==, -1);
    g_assert_cmpint(errno, ==, ECONNRESET);
}

static void test_a_reset_is_not_a_close(void)
{
    g_autoptr(Link) link = fixture_link_new();
    int service;
    g_autoptr(Exchange) exchange = connection_open(link, &service);
    setsockopt(service, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    close(service);
    exchange_expect_error(exchange, TINE_ERROR_UNAVAILABLE, "reset");
    g_assert_false(exchange->closed);
}

static void test_an_impossible_port_is_refused(void)
{
    g_autoptr(Link) link = fixture_link_new();
    Agent__Connect connect = AGENT__CONNECT__INIT;
    connect.port = 65536;
    g_autoptr(Exchange) exchange =
        exchange_open(link, REQUEST(CONNECT, connect, &connect), &agent__data__descriptor);
    exchange_expect_error(exchange, TINE_ERROR_INVALID, "65536");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/ports/both-directions", test_carries_both_directions_past_the_hosts_close);
    g_test_add_func("/ports/service-closes-first", test_a_service_reads_on_after_its_own_close);
    g_test_add_func("/ports/cancel", test_a_cancel_resets_the_connection);
    g_test_add_func("/ports/reset", test_a_reset_is_not_a_close);
    g_test_add_func("/ports/impossible", test_an_impossible_port_is_refused);
    return g_test_run();
}
