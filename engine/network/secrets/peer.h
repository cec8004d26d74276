/* One side of an intercepted connection: a socket, perhaps with TLS, as two queues of plain bytes.
 * No call blocks. */
#pragma once

#include "engine/host/io/byte-queue.h"
#include "engine/network/secrets/openssl.h"

/* How one direction of a connection ends. */
typedef enum {
    CLOSE_CLEAN,
    CLOSE_WITHOUT_NOTIFY, /* a TCP FIN without TLS's close_notify */
    CLOSE_RESET,          /* or any other error */
} CloseKind;

typedef struct {
    int fd;
    ByteQueue input;
    ByteQueue output;
    bool ended; /* no more input will come */
    CloseKind ended_by;
    bool write_failed; /* it takes no more output, which is dropped */
    bool closed;       /* peer_close() has taken effect */
    CloseKind closed_by;
    const char *failure; /* why TLS failed, or NULL */

    /* The rest is private. */

    SSL *session;
    ByteQueue records; /* output that TLS has encrypted */
    bool closing;
    bool close_notify_due;
} Peer;

/* Takes over `fd`. */
void peer_init(Peer *peer, int fd);
void peer_clear(Peer *peer);

/* Takes over `session`, and hands it the input so far. If it rejects that, the result is false and
 * the peer is as it was. */
bool peer_start_tls(Peer *peer, SSL *session);

/* False while a handshake is under way, and if it has failed. */
bool peer_is_ready(const Peer *peer);

/* Reads once, and returns whether there were any bytes. */
bool peer_receive(Peer *peer);

/* Writes what the socket will take. */
void peer_send(Peer *peer);

/* Ends the output after what is queued. Only the first call counts. A reset is left to the caller,
 * once the peer is `closed`. */
void peer_close(Peer *peer, CloseKind kind);

/* Whether bytes wait for room in the socket, and whether so many do that no more should be added.
 */
bool peer_has_backlog(const Peer *peer);
bool peer_is_full(const Peer *peer);
