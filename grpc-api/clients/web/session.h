/* Joins one WebSocket of the view's page to a View call.
 *
 * The page is sent each ViewEvent as JSON, with a frame's picture as a binary message after it, and
 * last of all {"error": TEXT}. It sends ViewRequests as JSON, and "shown" for each picture. */
#pragma once

#include <libsoup/soup.h>

/* `vm` and `page` must last as long as the program. */
void session_start(SoupWebsocketConnection *socket, char *vm, char *page);

/* Frees the sessions whose call has ended. Call it after each iteration of the default context. */
void sessions_free_ended(void);
