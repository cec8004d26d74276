#include "cow-store/disk/server.h"

#include "cow-store/base/program.h"

/* Socket activation wants the server's own process id in its environment. */
#define ACTIVATE "LISTEN_FDS=1 LISTEN_PID=$$ exec \"$@\""

/* For each connection. With more, nbdkit 1.32 can abort ("Assertion `sock >= 0' failed") when a
 * client dies with requests in flight, and so interrupt every other disk. */
#define THREADS "--threads=1"

GStrv disk_server_argv(const char *plugin, const char *store_directory, const char *exports,
                       GError **error)
{
    g_autofree char *nbdkit = program_find("nbdkit", "nbdkit", error);
    if (!nbdkit)
        return NULL;
    g_autofree char *store_option = g_strconcat("store=", store_directory, NULL);
    g_autofree char *exports_option = g_strconcat("exports=", exports, NULL);
    g_autoptr(GStrvBuilder) argv = g_strv_builder_new();
    g_strv_builder_add_many(argv, "/bin/sh", "-c", ACTIVATE, "sh", nbdkit, "--foreground",
                            "--log=stderr", THREADS, plugin, store_option, exports_option, NULL);
    return g_strv_builder_end(argv);
}
