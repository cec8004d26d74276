#include "engine/host/io/tcp-socket.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>

#include "cow-store/base/scope.h"

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} Address;

static bool address_parse(const char *text, Address *address)
{
    const char *colon = strrchr(text, ':');
    uint64_t port;
    if (!colon || !g_ascii_string_to_unsigned(colon + 1, 10, 0, UINT16_MAX, &port, NULL))
        return false;

    if (text[0] == '[' && colon[-1] == ']') {
        g_autofree char *host = g_strndup(text + 1, colon - text - 2);
        address->v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
        return inet_pton(AF_INET6, host, &address->v6.sin6_addr) == 1;
    }
    g_autofree char *host = g_strndup(text, colon - text);
    address->v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
    return inet_pton(AF_INET, host, &address->v4.sin_addr) == 1;
}

static bool option_enable(int fd, int level, int option)
{
    const int on = 1;
    return setsockopt(fd, level, option, &on, sizeof on) == 0;
}

int tcp_socket_listen(const char *address, GError **error)
{
    Address parsed;
    if (!address_parse(address, &parsed)) {
        fail(error, TINE_ERROR_INVALID,
             "'%s' is not an address: give a numeric one, such as 0.0.0.0:8080 or [::1]:8080",
             address);
        return -1;
    }

    /* Connections inherit TCP_NODELAY, without which a relay would delay small writes twice. */
    auto_fd int fd = socket(parsed.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || !option_enable(fd, SOL_SOCKET, SO_REUSEADDR) ||
        !option_enable(fd, IPPROTO_TCP, TCP_NODELAY) || bind(fd, &parsed.any, sizeof parsed) < 0 ||
        listen(fd, SOMAXCONN) < 0) {
        if (errno == EADDRNOTAVAIL)
            fail(error, TINE_ERROR_INVALID, "%s is not an address of this host", address);
        else if (errno == EADDRINUSE)
            fail(error, TINE_ERROR_EXISTS, "cannot listen on %s: %s", address, g_strerror(errno));
        else
            fail_errno(error, "cannot listen on %s", address);
        return -1;
    }
    return g_steal_fd(&fd);
}

char *tcp_socket_get_address(int fd, GError **error)
{
    Address address = {0};
    socklen_t size = sizeof address;
    if (getsockname(fd, &address.any, &size) < 0) {
        fail_errno(error, "cannot tell where a socket listens");
        return NULL;
    }

    char host[INET6_ADDRSTRLEN];
    if (address.any.sa_family == AF_INET6) {
        inet_ntop(AF_INET6, &address.v6.sin6_addr, host, sizeof host);
        return g_strdup_printf("[%s]:%u", host, ntohs(address.v6.sin6_port));
    }
    inet_ntop(AF_INET, &address.v4.sin_addr, host, sizeof host);
    return g_strdup_printf("%s:%u", host, ntohs(address.v4.sin_port));
}

void tcp_socket_reset(int fd)
{
    const struct linger at_once = {.l_onoff = 1, .l_linger = 0};
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    close(fd);
}
