/* What a vault's intercepted connections share: their thread, and the settings of their TLS. */
#pragma once

#include "engine/network/secrets/authority.h"

typedef struct Switchboard Switchboard;

/* The thread starts with the first connection. Freeing ends those that remain, and blocks. */
Switchboard *switchboard_new(void);
void switchboard_free(Switchboard *switchboard);

/* Takes over a connection, to dispatch it on the thread. Any thread may call. */
void switchboard_attach(Switchboard *switchboard, GSource *connection);

/* The rest is for that thread. */

/* For mask_new(). */
GHashTable *switchboard_cut_values(Switchboard *switchboard);

/* A server that passes for `host`. Its handshake fails with a client that rules out HTTP/1.1. */
SSL *switchboard_answer(Switchboard *switchboard, Authority *authority, const char *host,
                        GError **error);

/* A client whose handshake fails unless the server proves to be `host`. */
SSL *switchboard_call(Switchboard *switchboard, const char *host, GError **error);
