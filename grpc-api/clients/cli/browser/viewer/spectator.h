/* Joins one WebSocket of the view's page to a View call.
 *
 * The page is sent each ViewEvent as JSON, with a frame's picture as a binary message after it, and
 * last of all {"error": TEXT}. It sends ViewRequests as JSON, and "shown" for each picture. */
#pragma once

#include <libsoup/soup.h>

/* `vm` and `page` must last as long as the program. */
void spectator_admit(SoupWebsocketConnection *socket, char *vm, char *page);

/* Dismisses those whose call has ended. For after each turn of the default context. */
void spectators_sweep(void);
