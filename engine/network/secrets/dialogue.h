/* The HTTP on one intercepted connection. It works on the queues of two peers, and does no I/O. */
#pragma once

#include "engine/network/secrets/interceptor.h"
#include "engine/network/secrets/peer.h"

typedef struct Dialogue Dialogue;

/* All of these must outlive it. */
Dialogue *dialogue_new(Vault *vault, const Interception *interception, Peer *guest, Peer *server,
                       bool secured);
void dialogue_free(Dialogue *dialogue);

/* Moves what it can between the peers, and closes them when it is time. `server_paused` says that
 * the server has been silent for dialogue_patience_ms(). */
void dialogue_advance(Dialogue *dialogue, bool server_paused);

/* Whether the guest's input, if there were more, could be used now. */
bool dialogue_is_listening(const Dialogue *dialogue);

/* If it has bytes for the guest that wait for more: how long a silence counts as a pause. Or -1. */
int dialogue_patience_ms(const Dialogue *dialogue);

/* Answers 502 in the server's place, and ends. `reason` follows the host's name and a colon. */
void dialogue_blame_server(Dialogue *dialogue, const char *reason);
