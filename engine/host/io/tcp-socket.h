/* TCP sockets at numeric addresses, written HOST:PORT or [HOST]:PORT. No name is ever looked up. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "cow-store/base/error.h"

/* HOST:PORT, for a name too. Free with g_free(). */
char *tcp_endpoint_format(const char *host, uint16_t port);

/* Returns a descriptor that closes on exec, or -1. A port that was just in use can be had again. */
int tcp_socket_listen(const char *address, GError **error);

/* Where `fd` is bound. Free with g_free(). */
char *tcp_socket_get_address(int fd, GError **error);

/* Closes a connection so that the peer cannot take it for an orderly end. A Unix socket, which has
 * no such thing, is just closed. */
void tcp_socket_reset(int fd);

/* Which user is at the other end of a TCP connection over IPv4's loopback. TCP has no SO_PEERCRED,
 * so the kernel is asked through sock_diag. It answers at once. */

/* False where the owner is not certain, as when the peer has already closed its socket. */
bool tcp_owner_find(int fd, uid_t *owner);

/* Whether it is this process's user, or root. */
bool tcp_owner_is_trusted(int fd);

/* Tries the question on a listening socket, and fails if this kernel cannot answer. */
bool tcp_owner_check_support(int listening_fd, GError **error);
