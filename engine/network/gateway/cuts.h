/* TCP connections that are gone here, and that the guest may still think open. Hub thread only.
 *
 * A guest heeds a reset only at the exact sequence number that it expects, which a new engine
 * cannot know. But a SYN on an open connection makes it say that number in an ACK (RFC 5961), and
 * any stray ACK is answered with a fitting reset. So each is sent a SYN now and then, until the
 * guest itself replies with a reset. A snapshot may thus fall anywhere in the exchange. */
#pragma once

#include "engine/network/formats/packet.h"

typedef struct Cuts Cuts;

Cuts *cuts_new(GMainContext *context, const FrameSink *to_guest);
void cuts_free(Cuts *cuts);

void cuts_add(Cuts *cuts, const Tuple *tuple);

/* The guest has shown that it has no such connection. */
void cuts_remove(Cuts *cuts, const Tuple *tuple);

void cuts_save(Cuts *cuts, GByteArray *state);
