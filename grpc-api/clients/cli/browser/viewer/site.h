/* The view's web server, on the default context: its page's files and its WebSocket, all under a
 * secret path. */
#pragma once

#include <stdint.h>

#include "cow-store/base/error.h"

/* Listens on 127.0.0.1 for as long as the program runs, as must `vm` and `page` last. Port 0 is any
 * that is free. Returns the address to open; free it with g_free(). */
char *site_open(char *vm, char *page, uint16_t port, GError **error);
