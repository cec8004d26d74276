#include "guest-agent/boot/network.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <net/route.h>
#include <string.h>
#include <sys/ioctl.h>

#include "guest-agent/core/address.h"
#include "guest-agent/core/scope.h"

static struct sockaddr address_parse(const char *text)
{
    union {
        struct sockaddr_in inet;
        struct sockaddr any;
    } address = {.inet.sin_family = AF_INET};
    inet_pton(AF_INET, text, &address.inet.sin_addr);
    return address.any;
}

static bool interface_raise(int control, const char *name)
{
    struct ifreq request = {0};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    if (ioctl(control, SIOCGIFFLAGS, &request) < 0)
        return false;
    request.ifr_flags |= IFF_UP;
    return ioctl(control, SIOCSIFFLAGS, &request) == 0;
}

bool network_configure(Failure *failure)
{
    scoped_fd control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (!interface_raise(control, "lo"))
        return failure_from_errno(failure, "cannot bring up the loopback");

    struct ifreq address = {.ifr_name = GUEST_INTERFACE, .ifr_addr = address_parse(GUEST_ADDRESS)};
    struct ifreq mask = {.ifr_name = GUEST_INTERFACE, .ifr_netmask = address_parse(GUEST_NETMASK)};
    struct rtentry route = {
        .rt_dst = address_parse("0.0.0.0"),
        .rt_genmask = address_parse("0.0.0.0"),
        .rt_gateway = address_parse(GUEST_GATEWAY),
        .rt_flags = RTF_UP | RTF_GATEWAY,
    };
    if (ioctl(control, SIOCSIFADDR, &address) < 0 || ioctl(control, SIOCSIFNETMASK, &mask) < 0 ||
        !interface_raise(control, GUEST_INTERFACE) || ioctl(control, SIOCADDRT, &route) < 0)
        return failure_from_errno(failure, "cannot configure " GUEST_INTERFACE);
    return true;
}
