#include "engine/network/gateway/host-socket.h"

#include <errno.h>
#include <netinet/tcp.h>

#include "cow-store/base/scope.h"

int host_socket_connect(int protocol, const Address *address, uint16_t port)
{
    struct sockaddr_storage peer;
    socklen_t size = address_to_socket(address, port, &peer);
    int type = protocol == IPPROTO_TCP ? SOCK_STREAM : SOCK_DGRAM;
    if (protocol == IPPROTO_ICMP && !address_is_v4(address))
        protocol = IPPROTO_ICMPV6;
    auto_fd int fd = socket(peer.ss_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
    if (fd < 0 || (connect(fd, (struct sockaddr *)&peer, size) < 0 && errno != EINPROGRESS))
        return -1;
    if (protocol == IPPROTO_TCP) {
        const int on = 1;
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
    }
    return g_steal_fd(&fd);
}

int host_socket_get_failure(int fd)
{
    int failure = 0;
    socklen_t size = sizeof failure;
    return getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &size) == 0 ? failure : errno;
}
