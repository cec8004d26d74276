/* Which user is at the other end of a TCP connection over IPv4's loopback. TCP has no SO_PEERCRED,
 * so the kernel is asked through sock_diag. It answers at once. */
#pragma once

#include <sys/types.h>

#include "cow-store/base/error.h"

/* False where the owner is not certain, as when the peer has already closed its socket. */
bool tcp_owner_find(int fd, uid_t *owner);

/* Whether it is this process's user, or root. */
bool tcp_owner_is_trusted(int fd);

/* Tries the question on a listening socket, and fails if this kernel cannot answer. */
bool tcp_owner_check_support(int listening_fd, GError **error);
