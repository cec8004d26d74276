/* One side of an intercepted connection: a socket, perhaps with TLS, as two queues of plain bytes.
 * No call blocks. */
#pragma once

#include "cow-store/base/byte-queue.h"
#include "engine/secrets/openssl.h"

typedef struct {
    int fd;
    ByteQueue input;
    ByteQueue output;
    bool ended;          /* no more input will come */
    bool cut;            /* and it ended with an error, or without TLS's goodbye */
    bool deaf;           /* it takes no more output, which is dropped */
    bool closed;         /* peer_close() has taken effect */
    const char *failure; /* why TLS failed, or NULL */

    /* The rest is private. */

    SSL *session;
    ByteQueue records; /* output that TLS has sealed */
    bool closing;
    bool goodbye_due;
} Peer;

/* Takes over `fd`. */
void peer_init(Peer *peer, int fd);
void peer_clear(Peer *peer);

/* Takes over `session`, and hands it the input so far. If it rejects that, the result is false and
 * the peer is as it was. */
bool peer_start_tls(Peer *peer, SSL *session);

/* False while a handshake is under way, and if it has failed. */
bool peer_is_ready(const Peer *peer);

/* Reads once. */
void peer_receive(Peer *peer);

/* Writes what the socket will take. */
void peer_send(Peer *peer);

/* Ends the output after what is queued. If it was `cut`, TLS does not say that it is whole. */
void peer_close(Peer *peer, bool cut);

/* Whether bytes wait for room in the socket, and whether so many do that no more should be added.
 */
bool peer_has_backlog(const Peer *peer);
bool peer_is_full(const Peer *peer);
