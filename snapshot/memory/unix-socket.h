/* Unix stream sockets, at paths of any length. Results are blocking descriptors that close on
 * exec, or -1. */
#pragma once

#include <sys/types.h>

#include "cow-store/base/error.h"

/* Replaces what is at `path`. The socket has `mode` before anybody can connect. */
int unix_socket_listen(const char *path, mode_t mode, GError **error);

/* Fails with TINE_ERROR_FILE_MISSING or TINE_ERROR_UNAVAILABLE where nobody listens. */
int unix_socket_connect(const char *path, GError **error);

/* Sends all `size` bytes, and with them up to two descriptors. Fails with errno set. */
bool unix_socket_send(int fd, const void *data, size_t size, const int *passed_fds, size_t count);
