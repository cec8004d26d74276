/* The disk server: one process that serves all the exports of a home over NBD. It keeps nothing of
 * its own, so it may be killed and started again at any moment. */
#pragma once

#include "cow-store/base/error.h"

#define DISK_SERVER_PROGRAM "tine-disks"

enum {
    DISK_SERVER_SOCKET_FD = 3
};

/* The command that runs the server. Start it as the engine's user, once the store exists, with a
 * listening socket as descriptor DISK_SERVER_SOCKET_FD. It stays in the foreground and logs to
 * stderr. `program` is the path of DISK_SERVER_PROGRAM. Free with g_strfreev(). */
GStrv disk_server_argv(const char *program, const char *store_directory, const char *exports,
                       GError **error);
