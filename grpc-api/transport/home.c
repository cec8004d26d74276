#include "grpc-api/transport/home.h"

#include <glib.h>
#include <unistd.h>

char *home_locate(const char *chosen)
{
    if (!chosen || !*chosen)
        chosen = g_getenv("TINE_HOME");
    if (chosen && *chosen)
        return g_canonicalize_filename(chosen, NULL);
    /* Not under /root, which the user that QEMU runs as cannot enter. */
    if (geteuid() == 0)
        return g_strdup("/var/lib/tine");
    g_autofree char *path = g_build_filename(g_get_user_data_dir(), "tine", NULL);
    return g_canonicalize_filename(path, NULL);
}

char *home_socket_path(const char *home)
{
    return g_build_filename(home, "tine.sock", NULL);
}
