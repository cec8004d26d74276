/* A client's WebSocket frames, to and from bytes. No I/O.
 *
 * libsoup's client bounds each frame but not a message of many, and queues a pong for every ping.
 * A guest could fill the engine's memory with either. */
#pragma once

#include "cow-store/base/error.h"
#include "engine/host/io/byte-queue.h"

typedef struct Websocket Websocket;

/* Reads from the front of `input` and appends to `output`, which must outlive it. */
Websocket *websocket_new(ByteQueue *input, ByteQueue *output, size_t message_bytes_max);
void websocket_free(Websocket *websocket);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Websocket, websocket_free)

void websocket_write(Websocket *websocket, const char *text);

/* Gives the next whole message, or NULL if more input is needed. A close is TINE_ERROR_UNAVAILABLE.
 * Pings, which Chromium does not send, go unanswered. */
bool websocket_read(Websocket *websocket, GByteArray **message, GError **error);
