#include "images/assemble/confine.h"

#include "images/programs/confinement.h"

bool process_confine(const char *directory, bool network, GError **error)
{
    /* supermin makes its appliance of installed packages. resolv.conf may be a link out of /etc. */
    const PathRule gates[] = {
        {directory, PATH_ACCESS_OWN},
        {g_getenv("SSL_CERT_FILE"), PATH_ACCESS_READ},
        {g_getenv("SSL_CERT_DIR"), PATH_ACCESS_READ},
        {"/etc/resolv.conf", PATH_ACCESS_READ},
        {"/proc", PATH_ACCESS_READ},
        {"/var/lib/dpkg", PATH_ACCESS_READ},
        {"/dev/kvm", PATH_ACCESS_USE},
        /* Names may be looked up through a service of the host's. */
        {network ? "/run" : NULL, PATH_ACCESS_CONNECT},
    };
    return confinement_enter(gates, G_N_ELEMENTS(gates), network) ||
           fail_errno(error, "cannot confine the work");
}
