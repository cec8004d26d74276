/* The answer to one request, on its way to the guest with the values taken out. No I/O. */
#pragma once

#include "engine/network/secrets/http/head.h"
#include "engine/network/secrets/http/mask.h"

typedef struct Response Response;

/* Takes over `mask`. */
Response *response_new(const Head *request, Mask *mask, bool secret_sent);
void response_free(Response *response);

/* Moves what it can from `server` to `guest`. `more` describes the server's connection. */
ParseStatus response_relay(Response *response, ByteQueue *server, ByteQueue *guest, MoreInput more);

/* After PARSE_MALFORMED: what the guest can be told, or NULL if it has part of an answer. */
const char *response_fault(const Response *response);

/* Whether the connection has left HTTP for another protocol. */
bool response_has_switched(const Response *response);

/* How long the server must be silent for MORE_LATE, or -1 if that would let nothing through. */
int response_pause_timeout_ms(const Response *response);
