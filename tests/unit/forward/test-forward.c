#include <arpa/inet.h>
#include <poll.h>
#include <sys/fsuid.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "cow-store/base/file.h"
#include "cow-store/base/scope.h"
#include "engine/host/io/loop.h"
#include "engine/host/io/tcp-socket.h"
#include "engine/network/forward/forward.h"
#include "snapshot/memory/unix-socket.h"
#include "tests/unit/forward/echo-guest.h"

enum {
    STRANGER = 12345,
    PIECE = 64 * 1024,
};

typedef struct {
    GMainLoop *loop;
    pthread_t loop_thread;
    pthread_t guest_thread;
    Link *link;
} Fixture;

static void *loop_run(void *loop)
{
    g_main_loop_run(loop);
    return NULL;
}

static void fixture_set_up(Fixture *fixture, const void *data)
{
    int ends[2];
    g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    fixture->loop = g_main_loop_new(NULL, FALSE);
    fixture->link = link_new(NULL);
    link_attach(fixture->link, ends[0], LINK_NEW_SESSION);
    pthread_create(&fixture->guest_thread, NULL, echo_guest_run, GINT_TO_POINTER(ends[1]));
    pthread_create(&fixture->loop_thread, NULL, loop_run, fixture->loop);
}

static void fixture_tear_down(Fixture *fixture, const void *data)
{
    link_unref(fixture->link);
    loop_post(NULL, (LoopFunc)g_main_loop_quit, fixture->loop);
    pthread_join(fixture->loop_thread, NULL);
    pthread_join(fixture->guest_thread, NULL);
    g_main_loop_unref(fixture->loop);
}

static Forward *echo_open(Fixture *fixture, const char *address, bool shared)
{
    g_autoptr(GError) error = NULL;
    Forward *forward = forward_open(NULL, fixture->link, ECHO_PORT, address, shared, &error);
    g_assert_no_error(error);
    return forward;
}

/* Returns -1 if a reset came so soon that connect() saw it. */
static int loopback_connect(const char *address, uid_t user)
{
    const struct sockaddr_in place = {
        .sin_family = AF_INET,
        .sin_port = htons(g_ascii_strtoull(strrchr(address, ':') + 1, NULL, 10)),
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
    };
    setfsuid(user);
    auto_fd int fd = socket(AF_INET, SOCK_STREAM, 0);
    setfsuid(geteuid());
    g_assert_cmpint(fd, >=, 0);
    if (connect(fd, (struct sockaddr *)&place, sizeof place) == 0)
        return g_steal_fd(&fd);
    g_assert_cmpint(errno, ==, ECONNRESET);
    return -1;
}

static int forward_connect(Forward *forward)
{
    return loopback_connect(forward_get_address(forward), geteuid());
}

static void assert_echoes(int fd)
{
    char answer[6] = "";
    g_assert_true(file_write(fd, "hello", 5));
    g_assert_cmpint(recv(fd, answer, 5, MSG_WAITALL), ==, 5);
    g_assert_cmpstr(answer, ==, "hello");
}

static void assert_reset(int fd)
{
    char byte;
    if (fd < 0)
        return;
    g_assert_cmpint(recv(fd, &byte, 1, 0), ==, -1);
    g_assert_cmpint(errno, ==, ECONNRESET);
}

/* Sends until the path is full, which it is when a whole exchange beside it has made no room. */
static size_t pattern_flood(int fd, Forward *forward)
{
    uint8_t pattern[PIECE + 251];
    for (size_t i = 0; i < sizeof pattern; i++)
        pattern[i] = i % 251;

    size_t total = 0;
    auto_fd int beside = forward_connect(forward);
    do {
        for (ssize_t sent; (sent = send(fd, pattern + total % 251, PIECE, MSG_DONTWAIT)) > 0;) {
            total += sent;
            g_assert_cmpuint(total, <, 128 * 1024 * 1024);
        }
        assert_echoes(beside);
    } while (poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, 0) > 0);
    return total;
}

static void test_a_slow_reader_gets_all_after_a_half_close(Fixture *fixture, const void *data)
{
    g_autoptr(Forward) forward = echo_open(fixture, FORWARD_ANY_PORT, false);
    auto_fd int fd = forward_connect(forward);
    size_t sent = pattern_flood(fd, forward);
    shutdown(fd, SHUT_WR);

    uint8_t bytes[PIECE];
    size_t received = 0;
    ssize_t size;
    while ((size = recv(fd, bytes, sizeof bytes, 0)) > 0)
        for (ssize_t i = 0; i < size; i++)
            g_assert_true(bytes[i] == received++ % 251);
    g_assert_cmpint(size, ==, 0);
    g_assert_cmpuint(received, ==, sent);
}

static void test_only_a_shared_port_serves_others(Fixture *fixture, const void *data)
{
    g_autoptr(Forward) private = echo_open(fixture, FORWARD_ANY_PORT, false);
    auto_fd int refused = loopback_connect(forward_get_address(private), STRANGER);
    assert_reset(refused);

    g_autoptr(Forward) shared = echo_open(fixture, FORWARD_ANY_PORT, true);
    auto_fd int served = loopback_connect(forward_get_address(shared), STRANGER);
    assert_echoes(served);
}

static void test_a_closed_peer_does_not_pass_for_root(void)
{
    auto_fd int listening = tcp_socket_listen(FORWARD_ANY_PORT, NULL);
    g_autofree char *address = tcp_socket_get_address(listening, NULL);
    int peer = loopback_connect(address, geteuid());
    auto_fd int accepted = accept(listening, NULL, NULL);

    uid_t owner;
    g_assert_true(tcp_owner_find(accepted, &owner));
    g_assert_cmpuint(owner, ==, geteuid());
    close(peer);
    g_assert_false(tcp_owner_find(accepted, &owner));
}

static void test_a_unix_socket_is_its_owners(Fixture *fixture, const void *data)
{
    g_autofree char *folder = g_dir_make_tmp("tine-forward-XXXXXX", NULL);
    g_autofree char *address = g_strconcat(FORWARD_UNIX_PREFIX, folder, "/socket", NULL);
    const char *path = address + strlen(FORWARD_UNIX_PREFIX);
    Forward *forward = echo_open(fixture, address, false);

    struct stat status;
    g_assert_no_errno(stat(path, &status));
    g_assert_cmpuint(status.st_mode & 0777, ==, 0600);
    auto_fd int fd = unix_socket_connect(path, NULL);
    assert_echoes(fd);
    forward_close(forward);
    g_assert_no_errno(rmdir(folder));
}

static void test_an_address_is_free_once_closed(Fixture *fixture, const void *data)
{
    Forward *forward = echo_open(fixture, FORWARD_ANY_PORT, false);
    g_autofree char *address = g_strdup(forward_get_address(forward));
    g_autoptr(GError) error = NULL;
    g_assert_null(forward_open(NULL, fixture->link, ECHO_PORT, address, false, &error));
    g_assert_error(error, TINE_ERROR, TINE_ERROR_EXISTS);

    for (int round = 0; round < 50; round++) {
        auto_fd int fd = forward_connect(forward);
        assert_echoes(fd);
        forward_close(forward);
        forward = echo_open(fixture, address, false);
        assert_reset(fd);
    }
    forward_close(forward);
}

static void test_a_detach_resets_connections(Fixture *fixture, const void *data)
{
    g_autoptr(Forward) forward = echo_open(fixture, FORWARD_ANY_PORT, false);
    auto_fd int before = forward_connect(forward);
    assert_echoes(before);
    link_detach(fixture->link, "the VM was suspended");
    assert_reset(before);
    auto_fd int after = forward_connect(forward);
    assert_reset(after);
}

static void on_wake_request(void *wake_requests)
{
    g_async_queue_push(wake_requests, wake_requests);
}

static void test_connections_wait_for_a_sleeper(Fixture *fixture, const void *data)
{
    g_autoptr(GAsyncQueue) wake_requests = g_async_queue_new();
    g_autoptr(Forward) forward = echo_open(fixture, FORWARD_ANY_PORT, false);
    link_set_wake_handler(fixture->link, on_wake_request, wake_requests);
    link_set_asleep(fixture->link, true);
    auto_fd int first = forward_connect(forward);
    auto_fd int second = forward_connect(forward);
    g_async_queue_pop(wake_requests);

    link_set_asleep(fixture->link, false);
    assert_echoes(first);
    assert_echoes(second);
    g_assert_cmpint(g_async_queue_length(wake_requests), ==, 0);

    link_set_asleep(fixture->link, true);
    auto_fd int third = forward_connect(forward);
    g_async_queue_pop(wake_requests);
    link_refuse_wake(fixture->link, "it did not wake");
    assert_reset(third);
    link_set_wake_handler(fixture->link, NULL, NULL);
}

/* From when the guest owes an answer, no idle time passes. */
static void await_no_idling(Link *link)
{
    do
        g_usleep(1000);
    while (link_idle_us(link) > 0);
    g_assert_false(link_doze(link, 1));
}

static void test_only_a_quiet_connection_may_doze(Fixture *fixture, const void *data)
{
    g_autoptr(GAsyncQueue) wake_requests = g_async_queue_new();
    g_autoptr(Forward) forward = echo_open(fixture, FORWARD_ANY_PORT, false);
    link_set_wake_handler(fixture->link, on_wake_request, wake_requests);
    auto_fd int fd = forward_connect(forward);
    assert_echoes(fd);
    while (!link_doze(fixture->link, 1))
        g_thread_yield();

    link_hold(fixture->link);
    g_assert_true(file_write(fd, "?", 1));
    g_async_queue_pop(wake_requests);
    link_set_asleep(fixture->link, false);
    await_no_idling(fixture->link);

    link_release(fixture->link);
    uint8_t answer;
    g_assert_cmpint(recv(fd, &answer, 1, 0), ==, 1);
    g_assert_cmpint(answer, ==, '?');

    link_hold(fixture->link);
    shutdown(fd, SHUT_WR);
    await_no_idling(fixture->link);
    link_release(fixture->link);
    g_assert_cmpint(recv(fd, &answer, 1, 0), ==, 0);
    link_set_wake_handler(fixture->link, NULL, NULL);
}

static void test_a_closed_guest_port_resets(Fixture *fixture, const void *data)
{
    g_autoptr(Forward) forward =
        forward_open(NULL, fixture->link, 9, FORWARD_ANY_PORT, false, NULL);
    auto_fd int fd = forward_connect(forward);
    assert_reset(fd);
}

static void assert_invalid(Fixture *fixture, uint32_t port, const char *address, bool shared)
{
    g_autoptr(GError) error = NULL;
    g_assert_null(forward_open(NULL, fixture->link, port, address, shared, &error));
    g_assert_error(error, TINE_ERROR, TINE_ERROR_INVALID);
}

static void test_bad_places_are_refused(Fixture *fixture, const void *data)
{
    const char *addresses[] = {"",     ":",   "80",    "localhost:0", "127.0.0.1:65536",
                               "[]:0", "[:0", "::1:0", "[::1]",       "127.0.0.1:"};
    for (size_t i = 0; i < G_N_ELEMENTS(addresses); i++)
        assert_invalid(fixture, ECHO_PORT, addresses[i], true);
    assert_invalid(fixture, ECHO_PORT, "127.0.0.2:0", false);
    assert_invalid(fixture, 0, FORWARD_ANY_PORT, false);
    assert_invalid(fixture, 65536, FORWARD_ANY_PORT, false);
}

static void test_full_forwards_leave_room_for_calls(Fixture *fixture, const void *data)
{
    struct rlimit limit;
    g_assert_no_errno(getrlimit(RLIMIT_NOFILE, &limit));
    limit.rlim_cur = limit.rlim_max;
    g_assert_no_errno(setrlimit(RLIMIT_NOFILE, &limit));
    g_autoptr(Forward) first = echo_open(fixture, FORWARD_ANY_PORT, true);
    g_autoptr(Forward) second = echo_open(fixture, FORWARD_ANY_PORT, true);
    int clients[1024];
    for (size_t i = 0; i < G_N_ELEMENTS(clients); i++) {
        clients[i] = forward_connect(i % 2 ? first : second);
        if (clients[i] >= 0 && send(clients[i], "?", 1, MSG_NOSIGNAL) == 1)
            recv(clients[i], &(char){0}, 1, 0); /* its echo, or its reset */
    }

    Agent__Request request = AGENT__REQUEST__INIT;
    request.kind_case = AGENT__REQUEST__KIND_CONNECT;
    request.connect = &(Agent__Connect)AGENT__CONNECT__INIT;
    g_autoptr(GError) error = NULL;
    link_call(fixture->link, &request, &agent__data__descriptor, 60 * 1000, NULL, &error);

    g_assert_error(error, TINE_ERROR, TINE_ERROR_UNAVAILABLE); /* the guest's own answer */
    for (size_t i = 0; i < G_N_ELEMENTS(clients); i++)
        fd_clear(&clients[i]);
}

static void add(const char *path, void (*test)(Fixture *, const void *))
{
    g_test_add(path, Fixture, NULL, fixture_set_up, test, fixture_tear_down);
}

int main(int argc, char **argv)
{
    /* Only root can connect as another user, if only the root of a user namespace. */
    if (geteuid() != 0) {
        g_autoptr(GStrvBuilder) command = g_strv_builder_new();
        g_strv_builder_add_many(command, "unshare", "--map-root-user", "--map-auto", NULL);
        g_strv_builder_addv(command, (const char **)argv);
        g_assert_no_errno(execvp("unshare", g_strv_builder_end(command)));
    }
    g_test_init(&argc, &argv, NULL);
    add("/forward/slow-reader", test_a_slow_reader_gets_all_after_a_half_close);
    add("/forward/other-users", test_only_a_shared_port_serves_others);
    add("/forward/unix-socket", test_a_unix_socket_is_its_owners);
    add("/forward/rebinding", test_an_address_is_free_once_closed);
    add("/forward/detach", test_a_detach_resets_connections);
    add("/forward/sleeper", test_connections_wait_for_a_sleeper);
    add("/forward/dozing", test_only_a_quiet_connection_may_doze);
    add("/forward/closed-guest-port", test_a_closed_guest_port_resets);
    add("/forward/room-for-calls", test_full_forwards_leave_room_for_calls);
    add("/forward/bad-places", test_bad_places_are_refused);
    g_test_add_func("/forward/closed-peer", test_a_closed_peer_does_not_pass_for_root);
    return g_test_run();
}
