/* TCP sockets at numeric addresses, written HOST:PORT or [HOST]:PORT. No name is ever looked up. */
#pragma once

#include "cow-store/base/error.h"

/* Returns a descriptor that closes on exec, or -1. A port that was just in use can be had again. */
int tcp_socket_listen(const char *address, GError **error);

/* Where `fd` is bound. Free with g_free(). */
char *tcp_socket_get_address(int fd, GError **error);

/* Closes a connection so that the peer cannot take it for an orderly end. A Unix socket, which has
 * no such thing, is just closed. */
void tcp_socket_reset(int fd);
