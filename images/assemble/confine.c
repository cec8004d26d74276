#include "images/assemble/confine.h"

#include "cow-store/base/fence.h"

bool process_confine(const char *directory, bool network, GError **error)
{
    /* supermin makes its appliance of installed packages. resolv.conf may be a link out of /etc. */
    const Gate gates[] = {
        {directory, GATE_OWN},
        {g_getenv("SSL_CERT_FILE"), GATE_READ},
        {g_getenv("SSL_CERT_DIR"), GATE_READ},
        {"/etc/resolv.conf", GATE_READ},
        {"/proc", GATE_READ},
        {"/var/lib/dpkg", GATE_READ},
        {"/dev/kvm", GATE_USE},
        /* Names may be looked up through a service of the host's. */
        {network ? "/run" : NULL, GATE_CONNECT},
    };
    return fence_raise(gates, G_N_ELEMENTS(gates), network) ||
           fail_errno(error, "cannot confine the work");
}
